// Makes a contract of what healthy nodes have reached.
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/base/ranges.h"
#include "coordinator/client/check/contract_file.h"

namespace trainbench::check {
namespace {

using namespace analysis;

// A JSON string is also a YAML string.
std::string Quoted(const std::string& text) { return nlohmann::json(ValidUtf8(text)).dump(); }

// Rounds down to three digits, as in "49.5T".
std::string AmountText(double amount) {
  const double step = std::pow(10, std::floor(std::log10(amount)) - 2);
  amount = std::floor(amount / step) * step;
  return amount >= 1e12  ? Concat(amount / 1e12, 'T')
         : amount >= 1e9 ? Concat(amount / 1e9, 'G')
                         : Concat(amount / 1e6, 'M');
}

// Returns the lowest rate of the test among these nodes, if each of them has one.
std::optional<double> Slowest(const Refs<CheckedNode>& nodes, const Verdicts& verdicts,
                              const std::string& test, std::optional<Device> device) {
  std::map<std::string, double> by_node;
  for (const HealthRow& row : verdicts.tests) {
    if (*row.test != test || !row.value || (device && row.device != device)) continue;
    for (const std::string& node : Split(*row.node, '+')) {
      double& least = by_node.try_emplace(node, *row.value).first->second;
      least = std::min(least, *row.value);
    }
  }
  double slowest = INFINITY;
  for (const CheckedNode* node : nodes) {
    if (!by_node.contains(node->Name())) return std::nullopt;
    slowest = std::min(slowest, by_node[node->Name()]);
  }
  return slowest / UnitOfTest(test).scale;
}

Words InventoryLines(const Refs<CheckedNode>& nodes) {
  int64_t gpus = INT64_MAX;
  uint64_t memory = UINT64_MAX, gpu_memory = UINT64_MAX;
  std::map<std::string, std::set<std::string>> versions;
  for (const CheckedNode* node : nodes) {
    gpus = std::min(gpus, node->agent.gpu_count);
    memory = std::min(memory, node->hello.node().machine_memory_bytes());
    for (const v1::Gpu& gpu : node->hello.node().gpus())
      gpu_memory = std::min(gpu_memory, gpu.memory_bytes());
    for (const auto& [name, version] : VersionsOf(node->hello)) versions[name].insert(version);
  }
  // Kernels and drivers keep back slightly different amounts.
  constexpr double kKeptBack = 0.99;
  Words lines, pinned;
  if (gpus > 0) lines.push_back(Concat("gpus: ", gpus));
  if (memory > 0) lines.push_back("memory_size: " + AmountText(kKeptBack * memory));
  if (gpus > 0 && gpu_memory > 0)
    lines.push_back("gpu_memory_size: " + AmountText(kKeptBack * gpu_memory));
  for (const auto& [name, values] : versions) {
    if (values.size() == 1 && !values.begin()->empty() && name != "trainbench")
      pinned.push_back("  " + name + ": " + Quoted(*values.begin()));
  }
  if (!pinned.empty()) lines.emplace_back("versions:");
  lines.insert(lines.end(), pinned.begin(), pinned.end());
  return lines;
}

}  // namespace

std::string ContractFor(const std::vector<CheckedNode>& nodes, const Verdicts& verdicts,
                        double margin) {
  std::string text = Concat("# For `trainbench check --expect`. Each rate is ", PercentText(margin),
                            " below the slowest that was measured.\n");
  const auto hardware = [](const CheckedNode& node) { return *node.agent.hardware; };
  for (const std::string& kind : KeysOf(IndexBy(RefsTo(nodes), hardware))) {
    // One kind's name may be a part of another's, whose nodes must then pass too.
    const Expectation entry{kind};
    const Refs<CheckedNode> fitting =
        Where(RefsTo(nodes), [&](const CheckedNode& node) { return entry.Fits(node); });
    const auto floor = [&](const std::string& test, std::optional<Device> device) {
      const std::optional<double> slowest = Slowest(fitting, verdicts, test, device);
      return slowest ? AmountText((1 - margin) * *slowest) : "";
    };
    Words lines = InventoryLines(fitting);
    for (const Device device : AllValues<Device>()) {
      Words floors;
      for (const Work work : {Work::kMatmul, Work::kMemory, Work::kTransfer}) {
        if (const std::string rate = floor(Name(work), device); !rate.empty())
          floors.push_back(Concat(Name(work), ": ", rate));
      }
      if (!floors.empty()) lines.push_back(Concat(Name(device), ": {", Join(floors, ", "), '}'));
    }
    if (const std::string rate = floor(kLinkTest, std::nullopt); !rate.empty())
      lines.push_back("link: " + rate);
    text += Concat("- hardware: ", Quoted(kind), "\n  ", Join(lines, "\n  "), '\n');
  }
  return text;
}

}  // namespace trainbench::check
