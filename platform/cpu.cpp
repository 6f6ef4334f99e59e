#include "platform/cpu.h"

#include <cpuinfo.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <iterator>
#include <mutex>
#include <new>

#include "platform/error.h"
#include "platform/fork.h"

// What cpuinfo_initialize() calls, but only once, so that running out of memory would be for good.
#if defined(__x86_64__) && defined(__linux__)
#define SKIFF_DETECT_CPU cpuinfo_x86_linux_init
#elif defined(__x86_64__) && defined(__APPLE__)
#define SKIFF_DETECT_CPU cpuinfo_x86_mach_init
#elif (defined(__aarch64__) || defined(__arm__)) && defined(__linux__)
#define SKIFF_DETECT_CPU cpuinfo_arm_linux_init
#elif defined(__aarch64__) && defined(__APPLE__)
#define SKIFF_DETECT_CPU cpuinfo_arm_mach_init
#else
#define SKIFF_DETECT_CPU cpuinfo_deinitialize  // does nothing
#endif
extern "C" void SKIFF_DETECT_CPU();

namespace skiff {
namespace {

struct NamedIsa {
  const char* name;
  Isa needs;
  Isa allows = Isa::portable;  // further features that a cap of this name leaves on
};

// Narrowest first.
constexpr NamedIsa kNamedIsas[] = {{"portable", Isa::portable},
                                   {"avx2", Isa::avx2},
                                   {"avxvnni", Isa::avxvnni},
                                   {"avx512", Isa::avx512},
                                   {"avx512vnni", Isa::avx512vnni, Isa::avx512bf16 | Isa::avxvnni},
                                   {"neon", Isa::neon, Isa::neonfp16},
                                   {"neondot", Isa::neondot, Isa::neonfp16},
                                   {"neoni8mm", Isa::neoni8mm, Isa::neonfp16}};

const NamedIsa& widest_named(Isa isa) {
  return *std::find_if(std::rbegin(kNamedIsas), std::rend(kNamedIsas),
                       [&](const NamedIsa& named) { return includes(isa, named.needs); });
}

// Guards writing to cpuinfo's tables and to chosen_isa. Reading takes no lock, so any task may.
std::recursive_mutex detection_mutex;
constexpr auto kUnchosen = static_cast<Isa>(UINT32_MAX);
std::atomic<Isa> chosen_isa{kUnchosen};

void initialize_cpuinfo() {
  if (cpuinfo_initialize()) return;
  errno = 0;
  SKIFF_DETECT_CPU();
  const bool lacks_memory = errno == ENOMEM;
  if (cpuinfo_initialize()) return;
  if (lacks_memory) throw std::bad_alloc();
  fail(Status::unsupported, "cannot read the CPU's features");
}

Isa detect_features() {
  Isa found = Isa::portable;
  [[maybe_unused]] const auto add = [&](Isa set, bool is_there) {
    if (is_there) found = found | set;
    return is_there;
  };
#if defined(__x86_64__)
  if (!add(Isa::avx2, cpuinfo_has_x86_avx2() && cpuinfo_has_x86_fma3() && cpuinfo_has_x86_f16c()))
    return found;
#ifdef SKIFF_EMULATE_AVX512
  add(Isa::avx512bf16 | Isa::avxvnni, true);
#endif
  add(Isa::avxvnni, cpuinfo_has_x86_avxvnni());
  if (add(Isa::avx512, cpuinfo_has_x86_avx512f() && cpuinfo_has_x86_avx512bw() &&
                           cpuinfo_has_x86_avx512dq() && cpuinfo_has_x86_avx512vl()) &&
      add(Isa::avx512vnni, cpuinfo_has_x86_avx512vnni())) {
    add(Isa::avx512bf16, cpuinfo_has_x86_avx512bf16());
  }
#elif defined(__aarch64__)
  add(Isa::neon, true);
  add(Isa::neonfp16, cpuinfo_has_arm_neon_fp16_arith());
  if (add(Isa::neondot, cpuinfo_has_arm_neon_dot())) add(Isa::neoni8mm, cpuinfo_has_arm_i8mm());
#elif defined(__arm__)
  add(Isa::neon, cpuinfo_has_arm_neon());
#endif
  return found;
}

Core kind_of(cpuinfo_uarch uarch) {
  // The first revision of the A55 pairs instructions as the A53 does.
  if (uarch == cpuinfo_uarch_cortex_a53 || uarch == cpuinfo_uarch_cortex_a55r0)
    return Core::cortex_a53;
  return uarch == cpuinfo_uarch_cortex_a55 ? Core::cortex_a55 : Core::any;
}

struct Cpu {
  Isa features;
  Core first_core;
  bool has_other_cores = false;
};

Cpu detect_cpu() {
  const ForkSafeLock lock(detection_mutex);
  initialize_cpuinfo();
  Cpu cpu{detect_features(), kind_of(cpuinfo_get_uarch(0)->uarch)};
  for (uint32_t index = 1; index < cpuinfo_get_uarchs_count(); ++index)
    cpu.has_other_cores =
        cpu.has_other_cores || kind_of(cpuinfo_get_uarch(index)->uarch) != cpu.first_core;
  return cpu;
}

// Initializes cpuinfo the first time.
const Cpu& detect_once() { return made_once<detect_cpu>(); }

// XNNPACK has no switch of its own: it reads cpuinfo's table once, so the table is edited.
void hide_features_beyond([[maybe_unused]] Isa cap) {
#if defined(__x86_64__)
  cpuinfo_x86_isa& isa = cpuinfo_isa;
  if (!includes(cap, Isa::avx512vnni)) isa.avx512vnni = isa.avx512bf16 = isa.avx512fp16 = false;
  if (!includes(cap, Isa::avx512))
    isa.avx512f = isa.avx512bw = isa.avx512dq = isa.avx512vl = isa.avx512vbmi = false;
  if (!includes(cap, Isa::avxvnni)) isa.avxvnni = false;
  if (!includes(cap, Isa::avx2)) isa.avx = isa.avx2 = isa.fma3 = isa.f16c = false;
#elif defined(__aarch64__)
  if (!includes(cap, Isa::neondot)) cpuinfo_isa.dot = false;
  if (!includes(cap, Isa::neoni8mm)) cpuinfo_isa.i8mm = false;
#endif
}

}  // namespace

const char* isa_name(Isa isa) { return widest_named(isa).name; }

Isa parse_isa(std::string_view name) {
  for (const NamedIsa& named : kNamedIsas) {
    if (named.name == name) return named.needs;
  }
  fail(Status::invalid_argument, "unknown instruction set ", Quoted{name},
       "; choose portable, avx2, avxvnni, avx512, avx512vnni, neon, neondot or neoni8mm");
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> found;
  for (const NamedIsa& named : kNamedIsas) {
#ifdef __aarch64__
    if (named.needs == Isa::portable) continue;  // NEON is the baseline
#endif
    if (includes(detect_once().features, named.needs)) found.push_back(named.needs);
  }
  return found;
}

Isa active_isa() {
  if (chosen_isa != kUnchosen) return chosen_isa;
  const ForkSafeLock lock(detection_mutex);
  if (chosen_isa == kUnchosen) chosen_isa = detect_once().features;
  return chosen_isa;
}

void cap_isa(Isa isa) {
  const std::vector<Isa> supported = supported_isas();
  require_supported(std::find(supported.begin(), supported.end(), isa) != supported.end(),
                    "this CPU has no ", isa_name(isa), "; its widest instruction set is ",
                    isa_name(supported.back()));
  const auto left = static_cast<Isa>(static_cast<uint32_t>(detect_once().features) &
                                     static_cast<uint32_t>(isa | widest_named(isa).allows));
  const ForkSafeLock lock(detection_mutex);
  if (chosen_isa == left) return;
  require_argument(chosen_isa == kUnchosen,
                   "the instruction set can be chosen only before the first load");
  hide_features_beyond(left);
  chosen_isa = left;
}

Core current_core() {
  const Cpu& cpu = detect_once();
  if (!cpu.has_other_cores) return cpu.first_core;
  // Asking takes a system call, and a thread seldom moves.
  constexpr unsigned kCallsPerAnswer = 32;
  thread_local unsigned calls = 0;
  thread_local Core core = Core::any;
  if (calls++ % kCallsPerAnswer == 0)
    core = kind_of(cpuinfo_get_uarch(cpuinfo_get_current_uarch_index())->uarch);
  return core;
}

size_t l2_cache_bytes() {
  detect_once();
  return cpuinfo_get_l2_caches_count() > 0 ? cpuinfo_get_l2_cache(0)->size : size_t{256} << 10;
}

std::string cpu_name() {
  detect_once();
  return text(cpuinfo_get_package(0)->name, " ", static_cast<uint32_t>(cpuinfo_get_core(0)->uarch));
}

}  // namespace skiff
