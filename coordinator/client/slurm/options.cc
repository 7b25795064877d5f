#include "coordinator/client/slurm/options.h"

#include <algorithm>
#include <array>

#include "common/base/error.h"
#include "coordinator/client/slurm/site_file.h"

namespace trainbench::slurm {
namespace {

constexpr std::array kSingleValues = {
    std::pair{"cpus", &SlurmOptions::cpus}, std::pair{"mem", &SlurmOptions::mem},
    std::pair{"time", &SlurmOptions::time}, std::pair{"idle", &SlurmOptions::idle}};

// These options say when a job starts, so a later job must not inherit them.
bool IsAboutStart(const std::string& argument) {
  return std::ranges::count(
             Words{"--hold", "-H", "--begin", "-b", "--dependency", "-d", "--deadline"},
             OptionName(argument)) > 0;
}

}  // namespace

void SlurmOptions::Declare(Options command) {
  command.List("--slurm", "PARTITION", partitions,
               each_node ? "Submit a job for each node of these partitions"
                         : "Submit a job for each kind of node in these partitions; gpu:a100 names "
                           "one GPU type");
  if (each_node)
    command.Text("--nodelist", "NODES", nodelist, "Use only these nodes, such as gpu[01-04]");
  DeclareShape(command);
  command.Flag("--no-data-check", no_data_check,
               "Do not look for the data here, since only the compute nodes have it");
}

void SlurmOptions::DeclareForPool(Options command) {
  command.List(
      "--partition", "PARTITION", partitions,
      "Submit a job for each kind of node in these partitions; gpu:a100 names one GPU type",
      /*required=*/true);
  command.Text("--nodes", "N", pool_nodes, "Nodes in each job (default: 1)");
  command.Text("--gpus-per-node", "N|all", pool_gpus,
               "GPUs on each node (default: 1 on nodes that have any)");
  DeclareShape(command);
}

void SlurmOptions::DeclareShape(Options command) {
  command.Text("--cpus", "N", cpus,
               "CPUs on each node of a job (default: its GPUs' share of them, or all)");
  command.Text(
      "--mem", "SIZE", mem,
      "Memory on each node of a job, such as 32G (default: its share, or what the work needs)");
  command.Text("--time", "TIME", time,
               "A job's time limit, such as 2h or 1:30:00; a number is minutes");
  command.Text("--idle", "TIME", idle,
               "End a job after this much time without work, such as 90s or 5m");
  command.List("--sbatch", "ARG", sbatch,
               "Pass an option to sbatch, as in --sbatch=--exclusive; may be repeated");
}

bool SlurmOptions::Given() const {
  if (!partitions.empty() || !nodelist.empty()) return true;
  if ((cpus + mem + time + idle).empty() && sbatch.empty()) return false;
  throw InputError("--cpus, --mem, --time, --idle and --sbatch shape Slurm jobs",
                   "add --slurm PARTITION; a run itself has --threads and --seconds");
}

Words SlurmOptions::PartitionNames() const {
  Words names;
  for (const std::string& text : partitions) {
    for (const std::string& word : Split(text, ',')) names.emplace_back(Trim(word));
  }
  return names;
}

JobSettings SlurmOptions::Parsed() const {
  JobSettings chosen;
  try {
    for (const std::string& text : sbatch) chosen.Set("sbatch", text);
    for (const auto& [key, value] : kSingleValues) {
      if (!(this->*value).empty()) chosen.Set(key, this->*value);
    }
  } catch (const InputError& error) {
    throw InputError(Concat("--", error.what()), "");
  }
  return chosen;
}

void SlurmOptions::StoreIn(v1::CampaignRequest& request) const {
  auto& stored = *request.mutable_slurm_options();
  stored.clear();
  for (const auto& [key, value] : kSingleValues) {
    if (!(this->*value).empty()) stored[key].add_values(this->*value);
  }
  for (const std::string& argument : sbatch) {
    if (!IsAboutStart(argument)) stored["sbatch"].add_values(ValidUtf8(argument));
  }
  if (no_data_check) stored["no-data-check"];
}

void SlurmOptions::Inherit(const v1::CampaignRequest& earlier) {
  const auto& stored = earlier.slurm_options();
  const auto values = [&](const char* key) {
    if (!stored.contains(key)) return Words();
    return Words(stored.at(key).values().begin(), stored.at(key).values().end());
  };
  const JobSettings given = Parsed();
  const std::array is_given = {given.cpus.has_value(), given.memory_mib.has_value(),
                               given.minutes.has_value(), given.idle_s.has_value()};
  for (size_t i = 0; i < kSingleValues.size(); ++i) {
    const auto& [key, value] = kSingleValues[i];
    if (!is_given[i]) this->*value = Join(values(key), "");
  }
  Words kept = values("sbatch");
  std::erase_if(kept, [&](const std::string& argument) {
    return std::ranges::count(sbatch, OptionName(argument), OptionName) > 0;
  });
  sbatch.insert(sbatch.begin(), kept.begin(), kept.end());
  no_data_check |= stored.contains("no-data-check");
}

}  // namespace trainbench::slurm
