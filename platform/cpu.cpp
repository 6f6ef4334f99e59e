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

constexpr const char* kIsaNames[] = {"portable", "avx2", "avx512", "avx512vnni", "neon", "neondot"};

// Guards writing to cpuinfo's tables and to chosen_isa. Reading takes no lock, so any task may.
std::recursive_mutex detection_mutex;
constexpr auto kUnchosen = static_cast<Isa>(std::size(kIsaNames));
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

std::vector<Isa> detect_isas() {
  const ForkSafeLock lock(detection_mutex);
  initialize_cpuinfo();
  std::vector<Isa> found{Isa::portable};
#if defined(__x86_64__)
  if (!cpuinfo_has_x86_avx2() || !cpuinfo_has_x86_fma3() || !cpuinfo_has_x86_f16c()) return found;
  found.push_back(Isa::avx2);
#ifndef SKIFF_EMULATE_AVX512
  if (!cpuinfo_has_x86_avx512f() || !cpuinfo_has_x86_avx512bw() || !cpuinfo_has_x86_avx512dq() ||
      !cpuinfo_has_x86_avx512vl()) {
    return found;
  }
  found.push_back(Isa::avx512);
  if (cpuinfo_has_x86_avx512vnni()) found.push_back(Isa::avx512vnni);
#else
  found.insert(found.end(), {Isa::avx512, Isa::avx512vnni});
#endif
#elif defined(__aarch64__)
  found = {Isa::neon};
  if (cpuinfo_has_arm_neon_dot()) found.push_back(Isa::neondot);
#elif defined(__arm__)
  if (cpuinfo_has_arm_neon()) found.push_back(Isa::neon);
#endif
  return found;
}

// Initializes cpuinfo the first time.
const std::vector<Isa>& detect_once() { return made_once<detect_isas>(); }

// XNNPACK has no switch of its own: it reads cpuinfo's table once, so the table is edited.
void hide_features_above(Isa cap) {
#if defined(__x86_64__)
  cpuinfo_x86_isa& isa = cpuinfo_isa;
  if (cap < Isa::avx512vnni) isa.avx512vnni = isa.avx512bf16 = isa.avx512fp16 = false;
  if (cap < Isa::avx512) {
    isa.avx512f = isa.avx512bw = isa.avx512dq = isa.avx512vl = isa.avx512vbmi = false;
    isa.avxvnni = false;
  }
  if (cap < Isa::avx2) isa.avx = isa.avx2 = isa.fma3 = isa.f16c = false;
#elif defined(__aarch64__)
  if (cap < Isa::neondot) cpuinfo_isa.dot = cpuinfo_isa.i8mm = false;
#else
  static_cast<void>(cap);
#endif
}

}  // namespace

const char* isa_name(Isa isa) { return kIsaNames[static_cast<int>(isa)]; }

Isa parse_isa(std::string_view name) {
  const auto* found = std::find(std::begin(kIsaNames), std::end(kIsaNames), name);
  require_argument(found != std::end(kIsaNames), "unknown instruction set ", Quoted{name},
                   "; choose portable, avx2, avx512, avx512vnni, neon or neondot");
  return static_cast<Isa>(found - std::begin(kIsaNames));
}

std::vector<Isa> supported_isas() { return detect_once(); }

Isa active_isa() {
  if (chosen_isa != kUnchosen) return chosen_isa;
  const ForkSafeLock lock(detection_mutex);
  if (chosen_isa == kUnchosen) chosen_isa = detect_once().back();
  return chosen_isa;
}

void cap_isa(Isa isa) {
  const std::vector<Isa> supported = supported_isas();
  require_supported(std::find(supported.begin(), supported.end(), isa) != supported.end(),
                    "this CPU has no ", isa_name(isa), "; its widest instruction set is ",
                    isa_name(supported.back()));
  const ForkSafeLock lock(detection_mutex);
  if (chosen_isa == isa) return;
  require_argument(chosen_isa == kUnchosen,
                   "the instruction set can be chosen only before the first load");
  hide_features_above(isa);
  chosen_isa = isa;
}

bool has_separate_adders() {
  detect_once();
  const cpuinfo_uarch core = cpuinfo_get_core(0)->uarch;
  return core == cpuinfo_uarch_zen3 || core == cpuinfo_uarch_zen4 || core == cpuinfo_uarch_zen5;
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
