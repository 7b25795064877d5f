#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "common/base/text.h"
#include "common/catalog/yaml.h"
#include "coordinator/client/slurm/prices.h"

namespace trainbench::slurm {

// Returns "--mem" for "--mem=4G", and "-c" for "-c4".
std::string OptionName(const std::string& argument);

// Reads a duration, rounded up. Throws InputError, whose message begins with the key.
uint32_t WholeSeconds(const std::string& key, const std::string& text);

// What the user has said about jobs. What is absent is worked out, or left to Slurm.
struct JobSettings {
  std::string account;
  std::string qos;
  std::string constraint;
  // The CPUs and the memory are for each node.
  std::optional<uint32_t> cpus;
  std::optional<uint64_t> memory_mib;
  std::optional<uint32_t> minutes;
  // An agent leaves after so long without work.
  std::optional<uint32_t> idle_s;
  Words modules;
  // These are further arguments for each program.
  Words sbatch;
  Words agent;
  Words coordinator;

  // Sets the value of a key of the site file, or adds to its list. Throws InputError, whose
  // message begins with the key.
  void Set(const std::string& key, const std::string& text);
  // Takes back what Set has done for that key.
  void Clear(const std::string& key);
  // Returns the value of the last option in `sbatch` with either name, or "" if it takes none.
  std::optional<std::string> SbatchValue(const std::string& name,
                                         const std::string& short_name = "") const;
  // Does the same, and removes every such option.
  std::optional<std::string> TakeSbatchValue(const std::string& name,
                                             const std::string& short_name = "");
  // The values of `other` replace these, and its lists follow these.
  JobSettings With(const JobSettings& other) const;
};

// The installation's site file, and the home's site.yaml on top of it.
struct SiteFile {
  struct Results {
    std::filesystem::path file;
    catalog::Yaml entry;  // It names the file.
  };

  JobSettings SettingsOf(const std::string& partition) const;

  Prices prices;
  // Slurm's queue is read at least this often.
  uint32_t poll_s = 30;
  JobSettings defaults;
  // The key is the name in lower case.
  std::map<std::string, JobSettings> partitions;
  // These come from the command line, and override the file.
  JobSettings overrides;
  // This export answers for users who have measured nothing themselves.
  std::optional<Results> results;
};

inline std::filesystem::path SitePath(const std::filesystem::path& home) {
  return home / "site.yaml";
}

// Returns the site files that exist, the installation's first. Throws InputError.
std::vector<std::filesystem::path> SitePaths(const std::filesystem::path& home);

// Returns the defaults if there is no site file. Throws InputError, which names the file and line.
SiteFile ReadSiteFile(const std::filesystem::path& home);

// Reads that file alone.
SiteFile ReadOneSiteFile(const std::filesystem::path& file);

// Also takes SBATCH_ACCOUNT, _QOS, _RESERVATION and _WCKEY, which give the user access to nodes,
// unless the home's file says otherwise. No other such variable reaches a job.
SiteFile ReadSiteFileForJobs(const std::filesystem::path& home, JobSettings overrides = {});

}  // namespace trainbench::slurm
