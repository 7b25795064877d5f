#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace trainbench::slurm {

// In the site's currency. The parts that are given add up.
struct Price {
  std::optional<double> node_hour;
  std::optional<double> core_hour;
  std::optional<double> gpu_hour;
};

// "--mem" for "--mem=4G", and "-c" for "-c4".
std::string OptionName(const std::string& argument);

// What the user has said about jobs. What is absent is worked out, or left to Slurm.
struct JobSettings {
  std::string account;
  std::string qos;
  std::string constraint;
  // For each node.
  std::optional<uint32_t> cpus;
  std::optional<uint64_t> memory_mib;
  std::optional<uint32_t> minutes;
  // Time without work after which an agent leaves.
  std::optional<uint32_t> idle_s;
  std::vector<std::string> modules;
  // Further arguments of these programs.
  std::vector<std::string> sbatch;
  std::vector<std::string> agent;
  std::vector<std::string> coordinator;

  // Sets the value of a key of the site file, or adds to its list. Throws InputError, whose
  // message begins with the key.
  void Set(const std::string& key, const std::string& text);
  // Of the last option in `sbatch` with this long or short name; "" if it has no value.
  std::optional<std::string> SbatchValue(const std::string& name,
                                         const std::string& short_name = "") const;
  // The same, and it removes every such option.
  std::optional<std::string> TakeSbatchValue(const std::string& name,
                                             const std::string& short_name = "");
  // The values of `other` replace these, and its lists follow these.
  JobSettings With(const JobSettings& other) const;
};

// site.yaml in the home.
struct SiteFile {
  struct Section {
    JobSettings jobs;
    std::optional<Price> price;
  };

  // Empty if the file names none.
  std::string currency;
  // The longest time between two looks at Slurm's queue.
  uint32_t poll_s = 30;
  Section defaults;
  // By the name in lower case.
  std::map<std::string, Section> partitions;

  JobSettings SettingsOf(const std::string& partition) const;
  // The partition's, or else the default. For a machine outside Slurm, pass "".
  std::optional<Price> PriceOf(const std::string& partition) const;
};

inline std::filesystem::path SitePath(const std::filesystem::path& home) {
  return home / "site.yaml";
}

// What gives the user access to nodes, from SBATCH_ACCOUNT, _QOS, _RESERVATION and _WCKEY, where
// neither the file nor an option says otherwise. No other such variable reaches a job.
void AddSbatchVariables(SiteFile& site);

// All defaults if there is no such file. Throws InputError, which names the line.
SiteFile ReadSiteFile(const std::filesystem::path& home);

}  // namespace trainbench::slurm
