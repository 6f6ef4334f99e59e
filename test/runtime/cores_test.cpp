// What `threads` at 0 takes, on folders laid out like a device's /sys and /proc.
//
// None of these figures was read from a device by this project. Each comes from the public source
// named beside it, and a figure that the source lacks is a missing file here.
#include "platform/cores.h"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "test/support/client.h"

#ifdef __linux__
#include "test/support/core_choice.h"

namespace skiff::testing {
namespace {

struct Cluster {
  int cores;
  int megahertz = 0;
  int capacity = 0;
  uint32_t midr = 0;  // the implementer and the part
  int threads = 1;    // of each core, with adjacent numbers
};
using Clusters = std::vector<Cluster>;

class System {
 public:
  explicit System(const Clusters& clusters) {
    std::ostringstream info;
    for (const Cluster& cluster : clusters) {
      for (int index = 0; index < cluster.cores * cluster.threads; ++index) {
        const int cpu = static_cast<int>(cpus_.size());
        const int first = cpu - index % cluster.threads;
        const int last = first + cluster.threads - 1;
        write_cpu(cpu, "topology/thread_siblings_list",
                  first == last ? text(cpu) : text(first, "-", last));
        if (cluster.megahertz > 0)
          write_cpu(cpu, "cpufreq/cpuinfo_max_freq", text(cluster.megahertz, "000"));
        if (cluster.capacity > 0) write_cpu(cpu, "cpu_capacity", text(cluster.capacity));
        info << "processor\t: " << std::dec << cpu << "\nBogoMIPS\t: 38.40\n" << std::hex;
        if (cluster.midr != 0) {
          info << "CPU implementer\t: 0x" << (cluster.midr >> 12) << "\nCPU architecture: 8\n"
               << "CPU part\t: 0x" << (cluster.midr & 0xfff) << "\nCPU revision\t: 1\n";
        }
        info << "\n";
        cpus_.push_back(cpu);
      }
    }
    write("/proc/cpuinfo", info.str());
  }

  void write(const std::string& path, const std::string& lines) const {
    const std::filesystem::path file = root_.path + path;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << lines << "\n";
  }
  void write_cpu(int cpu, const char* name, const std::string& line) const {
    write(text("/sys/devices/system/cpu/cpu", cpu, "/", name), line);
  }

  int count() const { return count(cpus_); }
  int count(const std::vector<int>& allowed) const { return fast_core_count(allowed, root_.path); }

 private:
  TemporaryFolder root_;
  std::vector<int> cpus_;
};

constexpr uint32_t kA53 = 0x41'd03, kA55 = 0x41'd05, kA76 = 0x41'd0b, kA510 = 0x41'd46,
                   kA715 = 0x41'd4d, kX3 = 0x41'd4e, kA520 = 0x41'd80, kA720 = 0x41'd81,
                   kX4 = 0x41'd82, kX925 = 0x41'd85;

// github.com/pytorch/cpuinfo/pull/367 (a Galaxy S24), and Linux's sm8650.dtsi.
Clusters snapdragon_8_gen_3() { return {{2, 0, 0, kA520}, {5, 0, 0, kA720}, {1, 0, 0, kX4}}; }

// A board owner's published notes on CoreMark, which quote these files.
Clusters rk3588() { return {{4, 1800, 405, kA55}, {2, 2304, 1003, kA76}, {2, 2352, 1024, kA76}}; }

TEST(Cores, LittleOnesAreLeftOut) {
  EXPECT_EQ(System(snapdragon_8_gen_3()).count(), 6);
  EXPECT_EQ(System(rk3588()).count(), 4);
  // cpuinfo's test/mock/pixel-8.h: one prime core.
  EXPECT_EQ(System({{4, 1704, 0, kA510}, {4, 2367, 0, kA715}, {1, 2914, 0, kX3}}).count(), 5);
  // cpuinfo's test/mock/huawei-mate-20.h: two big cores have nearly the little ones' clock.
  EXPECT_EQ(System({{4, 1805, 0, kA55}, {2, 1901, 0, 0x48'd40}, {2, 2600, 0, 0x48'd40}}).count(),
            4);
  // github.com/sbwml/builder/issues/41 (a NanoPi R76S).
  EXPECT_EQ(System({{4, 2016, 0, kA53}, {4, 2208, 0, 0x41'd08}}).count(), 4);
}

TEST(Cores, OfAnUnknownKindAreToldByTheirCapacity) {
  // An Apple M1 under Linux, from a published test of the scheduler's ramp-up.
  EXPECT_EQ(System({{4, 0, 459}, {4, 0, 1024}}).count(), 4);
  Clusters unnamed = rk3588();
  for (Cluster& cluster : unnamed) cluster.midr = 0;
  EXPECT_EQ(System(unnamed).count(), 4);
  // These two are made up: a prime core far above the rest, and only clocks to go by.
  EXPECT_EQ(System({{2, 0, 200}, {5, 0, 500}, {1, 0, 1024}}).count(), 6);
  EXPECT_EQ(System({{4, 1000}, {2, 2000}}).count(), 2);
}

TEST(Cores, AreAllTakenWhereNoneIsLittle) {
  // Dimensity 9300: github.com/Dr-Noob/cpufetch/issues/288, with the clocks from the press.
  EXPECT_EQ(System({{4, 2000, 0, kA720}, {3, 2850, 0, kX4}, {1, 3250, 0, kX4}}).count(), 8);
  // Dimensity 9400, all from the press before its launch.
  EXPECT_EQ(System({{4, 2000, 0, kA720}, {3, 2850, 0, kX4}, {1, 3626, 0, kX925}}).count(), 8);
  // Snapdragon 8 Elite, by LineageOS's list of devices.
  EXPECT_EQ(System({{6, 3530}, {2, 4320}}).count(), 8);
  // Raspberry Pi 5: github.com/hrw/arm-socs-table/issues/96.
  EXPECT_EQ(System({{4, 0, 0, kA76}}).count(), 4);
  // cpuinfo's test/mock/moto-g-gen5.h: one kind of core at two clocks.
  EXPECT_EQ(System({{4, 1401, 0, kA53}, {4, 1094, 0, kA53}}).count(), 8);
  // Core i9-10920X, whose cores' boost clocks differ: github.com/open-mpi/hwloc/issues/502.
  EXPECT_EQ(System({{8, 4600, 0, 0, 2}, {2, 4700, 0, 0, 2}, {2, 4800, 0, 0, 2}}).count(), 12);
}

TEST(Cores, OfIntelsHybridsAreListed) {
  // Core i7-1260P: github.com/htop-dev/htop/issues/879. The lists follow from the numbering.
  const System alder_lake({{4, 0, 0, 0, 2}, {8}});
  alder_lake.write("/sys/devices/cpu_atom/cpus", "8-15");
  EXPECT_EQ(alder_lake.count(), 4);
  // Core Ultra 7 155H: github.com/nviennot/core-to-core-latency/issues/142.
  const System meteor_lake({{1, 0, 0, 0, 2}, {8}, {5, 0, 0, 0, 2}, {2}});
  meteor_lake.write("/sys/devices/cpu_atom/cpus", "2-9,20-21");
  EXPECT_EQ(meteor_lake.count(), 6);
  meteor_lake.write("/sys/devices/cpu_atom/cpus", "2,3-9,20,21");
  EXPECT_EQ(meteor_lake.count(), 6);
}

TEST(Cores, CountOnlyIfAllowedAndOnline) {
  const System phone(snapdragon_8_gen_3());
  EXPECT_EQ(phone.count({0, 1, 2, 3, 4, 5, 6}), 5);
  EXPECT_EQ(phone.count({0, 1, 7}), 1);
  EXPECT_EQ(phone.count({0, 1}), 2);  // an app in the background
  EXPECT_EQ(phone.count({}), 1);
}

TEST(Cores, CountOnceForAllTheirHardwareThreads) {
  const System server(Clusters{{4}});
  for (int cpu = 0; cpu < 4; ++cpu)
    server.write_cpu(cpu, "topology/thread_siblings_list", text(cpu % 2, ",", cpu % 2 + 2));
  EXPECT_EQ(server.count(), 2);
  EXPECT_EQ(server.count({0, 2}), 1);
  EXPECT_EQ(server.count({2, 3}), 2);
}

TEST(Cores, AreAllTakenWhereFiguresAreMissing) {
  EXPECT_EQ(System({}).count({0, 1, 2}), 3);
  EXPECT_EQ(System({{2, 2000, 1024}, {2}}).count(), 4);
  const System old_kernel(Clusters{{2}});
  old_kernel.write("/proc/cpuinfo",
                   "processor\t: 0\nprocessor\t: 1\nCPU implementer\t: 0x41\nCPU part\t: 0xd03");
  EXPECT_EQ(old_kernel.count(), 2);
}

// The files below are made up, in the formats of Linux's documentation.
TEST(CpuQuota, IsTheLeastOfNestedGroupsInVersion2) {
  const System host(Clusters{{8}});
  host.write("/proc/self/mountinfo",
             "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
             "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  host.write("/proc/self/cgroup", "0::/pods/pod 1/app");
  host.write("/sys/fs/cgroup/pods/other/cpu.max", "100000 100000");
  host.write("/sys/fs/cgroup/pods/pod 1/app/cpu.max", "max 100000");
  EXPECT_EQ(host.count(), 8);
  host.write("/sys/fs/cgroup/pods/pod 1/app/cpu.max", "1600000 100000");
  EXPECT_EQ(host.count(), 8);
  host.write("/sys/fs/cgroup/pods/cpu.max", "200000 50000");
  EXPECT_EQ(host.count(), 4);
  host.write("/sys/fs/cgroup/pods/pod 1/app/cpu.max", "250000 100000");
  EXPECT_EQ(host.count(), 3);
  host.write("/sys/fs/cgroup/pods/pod 1/cpu.max", "10000 100000");
  EXPECT_EQ(host.count(), 1);
}

TEST(CpuQuota, HoldsInAContainersOwnNamespace) {
  const System container(snapdragon_8_gen_3());
  container.write("/proc/self/mountinfo", "9 8 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw");
  container.write("/proc/self/cgroup", "0::/");
  container.write("/sys/fs/cgroup/cpu.max", "700000 100000");
  EXPECT_EQ(container.count(), 6);
  container.write("/sys/fs/cgroup/cpu.max", "200000 100000");
  EXPECT_EQ(container.count(), 2);
  container.write("/sys/fs/cgroup/cpu.max", "200000 0");
  EXPECT_EQ(container.count(), 6);
}

TEST(CpuQuota, HoldsInVersion1WhereOnlyTheContainersGroupIsMounted) {
  const System container(Clusters{{8}});
  container.write(
      "/proc/self/mountinfo",
      "7 6 0:29 /docker/ab /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
      "8 6 0:30 /docker/ab /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
      "9 6 0:31 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw");
  container.write("/proc/self/cgroup", "5:cpuset:/docker/ab\n4:cpu,cpuacct:/docker/ab/job\n0::/");
  const auto limit = [&](const char* group, int quota) {
    const std::string folder = text("/sys/fs/cgroup/cpu,cpuacct", group);
    container.write(folder + "/cpu.cfs_quota_us", text(quota));
    container.write(folder + "/cpu.cfs_period_us", "100000");
    return container.count();
  };
  EXPECT_EQ(limit("", -1), 8);
  EXPECT_EQ(limit("", 500000), 5);
  EXPECT_EQ(limit("/job", -1), 5);
  EXPECT_EQ(limit("/job", 150000), 2);
}

TEST(Cores, FollowThisThreadsAffinity) {
  const CoreChoice cores;
  EXPECT_LE(fast_core_count(), cores.count());
  cores.move_to(0);
  EXPECT_EQ(fast_core_count(), 1);
}

}  // namespace
}  // namespace skiff::testing
#endif
