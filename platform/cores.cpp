#include "platform/cores.h"

#include <cpuinfo.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "platform/cpu.h"
#include "platform/error.h"

#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

namespace skiff {

#ifdef __linux__
namespace {

// The lines of a file. One that cannot be read has none: any of these may be missing or forbidden.
class Lines {
 public:
  explicit Lines(const std::string& path) : file_(std::fopen(path.c_str(), "re")) {}
  Lines(const Lines&) = delete;
  Lines& operator=(const Lines&) = delete;
  ~Lines() {
    std::free(line_);
    if (file_ != nullptr) std::fclose(file_);
  }

  // Null at the end.
  const char* next() {
    return file_ != nullptr && getline(&line_, &capacity_, file_) > 0 ? line_ : nullptr;
  }

 private:
  std::FILE* file_;
  char* line_ = nullptr;
  size_t capacity_ = 0;
};

// What the scanf format finds in the file's first line, or else `number`.
int64_t read_number(const std::string& path, const char* format = "%lld", long long number = 0) {
  Lines lines(path);
  if (const char* line = lines.next()) std::sscanf(line, format, &number);
  return number;
}

struct Core {
  int cpu;  // one of its hardware threads
  int64_t first_sibling;
  bool is_little = false;
};

// The implementer and part in the MIDR of ARM's in-order cores: Cortex-A5, A7, A35, A53, A55, A510,
// A520 and C1-Nano, and Qualcomm's Kryo Silver. A new one is still told by its capacity.
constexpr uint32_t kLittleCores[] = {0x41'c05, 0x41'c07, 0x41'd04, 0x41'd03, 0x41'd05, 0x41'd46,
                                     0x41'd80, 0x41'd8a, 0x51'801, 0x51'803, 0x51'805};

void mark_little(std::span<Core> cores, int first_cpu, int last_cpu) {
  for (Core& core : cores) core.is_little |= core.cpu >= first_cpu && core.cpu <= last_cpu;
}

void mark_arm_little_cores(std::span<Core> cores, const std::string& root) {
  Lines lines(root + "/proc/cpuinfo");
  int cpu = 0;
  int undescribed = 0;
  uint32_t implementer = 0;
  uint32_t part = 0;
  while (const char* line = lines.next()) {
    // x86 has no parts, and old ARM kernels give a single one after all processors.
    if (std::sscanf(line, "processor : %d", &cpu) == 1 && ++undescribed > 1) return;
    std::sscanf(line, "CPU implementer : %x", &implementer);
    if (std::sscanf(line, "CPU part : %x", &part) != 1) continue;
    undescribed = 0;
    for (const uint32_t little : kLittleCores) {
      if (little == (implementer << 12 | part)) mark_little(cores, cpu, cpu);
    }
  }
}

void mark_intel_little_cores(std::span<Core> cores, const std::string& root) {
  Lines lines(root + "/sys/devices/cpu_atom/cpus");  // such as "4-11,14"
  for (const char* range = lines.next(); range != nullptr; range = std::strchr(range, ',')) {
    if (*range == ',') ++range;
    int first = 0;
    int last = 0;
    if (std::sscanf(range, "%d-%d", &first, &last) > 0)
      mark_little(cores, first, std::max(first, last));
  }
}

std::string cpu_file(const std::string& root, int cpu, const char* name) {
  return text(root, "/sys/devices/system/cpu/cpu", cpu, "/", name);
}

// The cores that are not slow by the figure in their file `name`, or 0 if one of them lacks it.
// Cores of one kind differ by their boost clocks, and big ones by up to about a third, so slow is
// below three fifths. That is of the second fastest, so that a prime core is never left alone.
int count_by_speed(std::span<const Core> cores, const std::string& root, const char* name) {
  std::vector<int64_t> speeds;
  int64_t fastest = 0;
  int64_t second = 0;
  for (const Core& core : cores) {
    const int64_t speed = read_number(cpu_file(root, core.cpu, name));
    if (speed <= 0) return 0;
    second = std::max(second, std::min(fastest, speed));
    fastest = std::max(fastest, speed);
    speeds.push_back(speed);
  }
  return static_cast<int>(std::count_if(speeds.begin(), speeds.end(),
                                        [&](int64_t speed) { return 5 * speed >= 3 * second; }));
}

int count_fast_cores(std::span<const int> cpus, const std::string& root) {
  std::vector<Core> cores;
  for (const int cpu : cpus) {
    const int64_t first =
        read_number(cpu_file(root, cpu, "topology/thread_siblings_list"), "%lld", cpu);
    const auto is_same = [&](const Core& core) { return core.first_sibling == first; };
    if (std::none_of(cores.begin(), cores.end(), is_same)) cores.push_back({cpu, first});
  }
  mark_arm_little_cores(cores, root);
  mark_intel_little_cores(cores, root);
  const auto all = static_cast<int>(cores.size());
  int big = 0;
  for (const Core& core : cores) big += core.is_little ? 0 : 1;
  if (big > 0 && big < all) return big;
  for (const char* figure : {"cpu_capacity", "cpufreq/cpuinfo_max_freq"}) {
    if (const int fast = count_by_speed(cores, root, figure)) return fast;
  }
  return all;
}

// The process's group in the cgroup v2 hierarchy, or in the v1 hierarchy of the CPU controller.
std::string own_group(const std::string& root, bool is_v2) {
  Lines lines(root + "/proc/self/cgroup");
  while (const char* line = lines.next()) {
    char controllers[256] = ",";
    char path[4096] = "";
    const bool found =
        is_v2 ? std::sscanf(line, "0::%4095[^\n]", path) == 1
              : std::sscanf(line, "%*d:%253[^:]:%4095[^\n]", controllers + 1, path) == 2 &&
                    std::strstr(std::strcat(controllers, ","), ",cpu,") != nullptr;
    if (found) return path;
  }
  return "";
}

// In cores, rounded up.
int64_t quota_of(const std::string& group, bool is_v2) {
  const int64_t quota = read_number(group + (is_v2 ? "/cpu.max" : "/cpu.cfs_quota_us"));
  if (quota <= 0) return INT_MAX;
  const int64_t period = is_v2 ? read_number(group + "/cpu.max", "%*s %lld")
                               : read_number(group + "/cpu.cfs_period_us");
  return period > 0 ? (quota - 1) / period + 1 : INT_MAX;
}

// The least quota of the process's group and those above it, as far as they are mounted.
int64_t cpu_quota(const std::string& root) {
  int64_t least = INT_MAX;
  Lines mounts(root + "/proc/self/mountinfo");
  while (const char* line = mounts.next()) {
    const bool is_v2 = std::strstr(line, " - cgroup2 ") != nullptr;
    if (!is_v2 && std::strstr(line, " - cgroup ") == nullptr) continue;
    char top[4096];  // the group that is mounted, which in a container need not be "/"
    char folder[4096];
    if (std::sscanf(line, "%*s %*s %*s %4095s %4095s", top, folder) != 2) continue;
    std::string group = own_group(root, is_v2);
    if (top[1] != '\0') group.erase(0, group.starts_with(top) ? std::strlen(top) : group.size());
    for (;; group.resize(group.rfind('/'))) {
      least = std::min(least, quota_of(text(root, folder, group), is_v2));
      if (!group.starts_with('/')) break;
    }
  }
  return least;
}

}  // namespace

int fast_core_count(std::span<const int> cpus, const std::string& root) {
  return static_cast<int>(std::clamp<int64_t>(count_fast_cores(cpus, root), 1, cpu_quota(root)));
}

int fast_core_count() {
  // The mask leaves out the CPUs that are offline. A sandbox may forbid asking for it.
  cpu_set_t allowed;
  const bool has_mask = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  const int64_t count = has_mask ? CPU_SETSIZE : sysconf(_SC_NPROCESSORS_ONLN);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < count; ++cpu) {
    if (!has_mask || CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return fast_core_count(cpus, "");
}
#else
int fast_core_count() {
  supported_isas();  // initializes cpuinfo, which lists the fastest kind of core first
  auto cores = static_cast<int>(cpuinfo_get_uarch(0)->core_count);
#ifdef __APPLE__
  // From iOS 15 and macOS 12 on, the system knows better.
  size_t size = sizeof cores;
  sysctlbyname("hw.perflevel0.physicalcpu", &cores, &size, nullptr, 0);
#endif
  return cores;
}
#endif

}  // namespace skiff
