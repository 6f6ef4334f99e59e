#include "tools/commands/machine.h"

#include <cpuinfo.h>

#include <cstdio>
#include <utility>

#include "platform/cpu.h"
#include "platform/process.h"
#include "tools/commands/printing.h"

namespace skiff {
namespace {

#if defined(__aarch64__) || defined(__arm__)
// By the implementer and part in the MIDR, which tells any other core.
constexpr std::pair<uint32_t, const char*> kCoreNames[] = {
    {0x41'c07, "Cortex-A7"},   {0x41'd03, "Cortex-A53"},  {0x41'd05, "Cortex-A55"},
    {0x41'd08, "Cortex-A72"},  {0x41'd09, "Cortex-A73"},  {0x41'd0b, "Cortex-A76"},
    {0x41'd0c, "Neoverse-N1"}, {0x41'd40, "Neoverse-V1"}, {0x41'd41, "Cortex-A78"},
    {0x41'd46, "Cortex-A510"}, {0x41'd47, "Cortex-A710"}, {0x41'd4f, "Neoverse-V2"}};

std::string core_description(const cpuinfo_cluster& cluster) {
  const uint32_t kind = (cluster.midr >> 24) << 12 | ((cluster.midr >> 4) & 0xfff);
  const char* name = "core";
  for (const auto& [known, known_name] : kCoreNames) {
    if (known == kind) name = known_name;
  }
  char midr[16];
  std::snprintf(midr, sizeof midr, "0x%08x", cluster.midr);
  return text(name, " (MIDR ", std::string_view(midr), ")");
}
#else
std::string core_description(const cpuinfo_cluster& /*cluster*/) { return "core"; }
#endif

}  // namespace

std::string processor_description() {
  if (const std::string board = board_name(); !board.empty()) return printable(board);
  supported_isas();  // initializes cpuinfo
  const std::string name = cpuinfo_get_package(0)->name;
  return name.empty() ? "unknown" : printable(name);
}

std::vector<std::string> cluster_descriptions() {
  supported_isas();  // initializes cpuinfo
  std::vector<std::string> lines;
  for (uint32_t index = 0; index < cpuinfo_get_clusters_count(); ++index) {
    const cpuinfo_cluster& cluster = *cpuinfo_get_cluster(index);
    std::string& line =
        lines.emplace_back(text(cluster.core_count, " x ", core_description(cluster)));
    if (cluster.frequency != 0) line += text(" at ", cluster.frequency / 1'000'000, " MHz");
  }
  return lines;
}

}  // namespace skiff
