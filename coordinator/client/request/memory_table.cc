#include "coordinator/client/request/memory_table.h"

#include <set>

#include "common/base/text.h"
#include "common/model/memory.h"
#include "common/protocol/run_spec.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/request/settings_table.h"
#include "coordinator/scheduler/lowered_models.h"
#include "coordinator/scheduler/ranks_per_gpu.h"

namespace trainbench::cli {
namespace {

using run::Device;

constexpr std::array kParts = {"weights",     "gradients", "optimizer",
                               "activations", "logits",    "peak"};

// For --batch max, it is that of the least batch.
std::array<double, kParts.size()> BytesOf(const v1::RunSpec& spec, Device device,
                                          scheduler::LoweredModels& models) {
  run::Configuration configuration = ConfigurationOf(spec);
  configuration.device = device;
  const auto [weights, gradients, optimizer, activations, logits, peak] = model::EstimateMemory(
      models.Of(spec), scheduler::MicroBatch(spec), configuration, spec.nodes());
  return {weights, gradients, optimizer, activations, logits, static_cast<double>(peak)};
}

// What a rank holds then follows from a number of GPUs that is not known yet.
bool DependsOnGpus(const scheduler::Setting& setting) {
  const run::Configuration wanted = ConfigurationOf(setting.spec);
  return setting.per_gpu && IsGpu(wanted.device) &&
         (wanted.shard != run::Shard::kNone || wanted.tensor_parallel > 1);
}

}  // namespace

Table WithMemoryColumns(Table table, const std::vector<scheduler::Setting>& settings,
                        const v1::CampaignRequest& request) {
  for (const char* part : kParts) table.columns.push_back(Concat("estimated_", part, "_bytes"));
  scheduler::LoweredModels models(request);
  for (size_t i = 0; i < settings.size(); ++i) {
    const v1::RunSpec& spec = settings[i].spec;
    if (spec.has_model() && !DependsOnGpus(settings[i])) {
      for (const double bytes : BytesOf(spec, DeviceOf(spec).value_or(Device::kCpu), models))
        table.rows[i].emplace_back(static_cast<int64_t>(std::min(bytes, 0x1p62)));
    }
    table.rows[i].resize(table.columns.size());
  }
  return table;
}

void WriteMemoryTable(std::ostream& out, const std::vector<scheduler::Setting>& settings,
                      const v1::CampaignRequest& request, TableFormat format) {
  std::vector<scheduler::Setting> placed;
  for (const scheduler::Setting& setting : settings) {
    for (const Device device : {Device::kCpu, Device::kCuda}) {
      if (setting.spec.has_model() && DeviceOf(setting.spec).value_or(device) == device)
        placed.emplace_back(setting).spec.set_device(Name(device));
    }
  }
  if (placed.empty()) return;
  constexpr uint32_t kUsualGpus = 8;
  const bool assumes = std::ranges::any_of(placed, DependsOnGpus);
  for (scheduler::Setting& setting : placed) {
    if (!assumes || !setting.per_gpu) continue;
    if (OnGpu(setting.spec)) setting.spec = scheduler::OnGpus(setting, kUsualGpus);
    setting.per_gpu = false;
  }
  const Table all = SettingsTable(placed, request);
  Words shown;
  for (size_t column = 0; column < all.columns.size(); ++column) {
    const std::string& name = all.columns[column];
    const bool matters =
        !std::ranges::count(Words{"data", "limit", "on", "threads", "smt", "length", "seed"}, name);
    const auto differs = [&](const Row& row) { return row[column] != all.rows[0][column]; };
    if (name == "device" || (matters && std::ranges::any_of(all.rows, differs)))
      shown.push_back(name);
  }
  Table table = all.Select(shown);
  table.columns.emplace_back("batch");
  table.columns.insert(table.columns.end(), kParts.begin(), kParts.end());
  std::ranges::transform(table.columns, table.columns.begin(), analysis::Heading);
  scheduler::LoweredModels models(request);
  for (size_t i = 0; i < placed.size(); ++i) {
    const v1::RunSpec& spec = placed[i].spec;
    table.rows[i].emplace_back(scheduler::MicroBatch(spec));
    for (const double bytes : BytesOf(spec, *DeviceOf(spec), models))
      table.rows[i].emplace_back(FormatBytes(bytes));
  }
  std::set<Row> seen;
  std::erase_if(table.rows, [&](const Row& row) { return !seen.insert(row).second; });
  out << "\nEstimated memory of one rank"
      << (assumes ? Concat(", if a node has ", kUsualGpus, " GPUs") : "") << ":\n\n";
  Write(out, table, format);
}

}  // namespace trainbench::cli
