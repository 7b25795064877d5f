#include "coordinator/client/slurm/site_file.h"

#include <algorithm>

#include "common/base/files.h"
#include "common/catalog/fields.h"

namespace trainbench::slurm {
namespace {

namespace fs = std::filesystem;

using catalog::Yaml;

const Words kLists = {"modules", "sbatch", "agent", "coordinator"};
const Words kSectionKeys = {"account", "qos",     "constraint", "cpus",  "mem",         "time",
                            "idle",    "modules", "sbatch",     "agent", "coordinator", "price"};

std::optional<Price> ReadPrice(const Yaml& map) {
  std::map<std::string, std::optional<double>> amounts;
  map.AllowOnly("price", {"node_hour", "core_hour", "gpu_hour"});
  for (const Yaml& value : map.Entries()) {
    if (value.IsNull()) continue;
    const auto amount = catalog::ParseFinite(value.Text());
    if (!amount || *amount < 0) {
      throw value.Problem(value.Key() + " cannot be '" + value.Text() + "'",
                          "give a number such as 0.25, and the unit under `currency`");
    }
    amounts[value.Key()] = amount;
  }
  if (amounts.empty()) return std::nullopt;
  return Price{amounts["node_hour"], amounts["core_hour"], amounts["gpu_hour"]};
}

// Adds the value's line to an error of `read`.
void ReadScalar(const Yaml& value, const auto& read) {
  const std::string& text = value.Text();
  try {
    read(text);
  } catch (const InputError& error) {
    throw value.Problem(error.what());
  }
}

// Lays a file's section over what an earlier file has said. A key replaces the same key, so one
// without a value takes it back. `partition` is "" for the defaults.
void ReadSection(const Yaml& map, const std::string& partition, Words other_keys,
                 JobSettings& section, Prices& prices) {
  other_keys.insert(other_keys.end(), kSectionKeys.begin(), kSectionKeys.end());
  map.AllowOnly("key", other_keys);
  JobSettings own;
  for (const Yaml& value : map.Entries()) {
    const std::string& key = value.Key();
    if (key == "price") {
      prices.by_partition.erase(partition);
      if (const auto price = ReadPrice(value)) prices.by_partition[partition] = *price;
      continue;
    }
    section.Clear(key);
    if (value.IsNull() || std::ranges::count(kSectionKeys, key) == 0) continue;
    const bool several = value.IsList() && std::ranges::count(kLists, key) > 0;
    for (const Yaml& item : several ? value.Items() : std::vector{value}) {
      ReadScalar(item, [&](const std::string& text) { own.Set(key, text); });
    }
  }
  section = section.With(own);
}

bool HoldsOnlyComments(const std::string& text) {
  return std::ranges::all_of(Split(text, '\n'), [](const std::string& line) {
    return Trim(line).empty() || Trim(line).starts_with('#');
  });
}

void ReadOver(const fs::path& file, SiteFile& site) {
  const std::string text = catalog::ReadYamlFile(file);
  if (HoldsOnlyComments(text)) return;
  const Yaml root = Yaml::Parse(file.string(), text);
  const Yaml* currency = root.Find("currency");
  if (currency != nullptr && !currency->IsNull()) {
    // The earlier prices are in another currency, and must not pass for amounts in this one.
    if (!site.prices.currency.empty() && site.prices.currency != currency->Text()) site.prices = {};
    site.prices.currency = currency->Text();
  }
  ReadSection(root, "", {"currency", "poll", "partitions", "results"}, site.defaults, site.prices);
  for (const Yaml& value : root.Entries()) {
    if (value.Key() == "results") site.results.reset();
    if (value.Key() == "poll") site.poll_s = SiteFile().poll_s;
    if (value.IsNull()) continue;
    if (value.Key() == "results")
      site.results = {(file.parent_path() / value.Text()).lexically_normal(), value};
    if (value.Key() == "poll") {
      ReadScalar(value, [&](const std::string& word) { site.poll_s = WholeSeconds("poll", word); });
    }
    if (value.Key() != "partitions") continue;
    for (const Yaml& entry : value.Entries())
      ReadSection(entry, entry.Key(), {}, site.partitions[entry.Key()], site.prices);
  }
}

// Returns the folder's site.yaml, if there is one.
std::optional<fs::path> FileIn(const fs::path& folder) {
  std::error_code ignored;
  if (fs::exists(fs::symlink_status(SitePath(folder), ignored))) return SitePath(folder);
  if (!fs::exists(folder / "site.yml", ignored)) return std::nullopt;
  throw InputError((folder / "site.yml").string() + " is not read", "rename it to site.yaml");
}

std::optional<fs::path> InstalledFile() {
  const auto named = Environment("TRAINBENCH_SITE");
  if (!named) return FileIn(SiblingProgram("../etc/trainbench").lexically_normal());
  std::error_code ignored;
  if (fs::exists(*named, ignored) && !fs::is_directory(*named, ignored))
    return fs::absolute(*named);
  throw InputError("TRAINBENCH_SITE names " + *named + ", which is no file that you can reach",
                   "correct or unset it");
}

// The user's own `variables` rank above the installation's file, and below the home's.
SiteFile ReadAll(const fs::path& home, const JobSettings& variables) {
  SiteFile site;
  if (const auto file = InstalledFile()) ReadOver(*file, site);
  const JobSettings installed = site.defaults;
  if (!variables.account.empty()) site.defaults.account = variables.account;
  if (!variables.qos.empty()) site.defaults.qos = variables.qos;
  if (const auto file = FileIn(home)) ReadOver(*file, site);
  // The later of two options for sbatch holds, and the home's list replaces the installation's.
  const bool is_own = site.defaults.sbatch != installed.sbatch;
  site.defaults = variables.With(site.defaults);
  if (!is_own) site.defaults.sbatch = installed.With(variables).sbatch;
  return site;
}

}  // namespace

JobSettings SiteFile::SettingsOf(const std::string& partition) const {
  const auto own = partitions.find(Lowercase(partition));
  return defaults.With(own == partitions.end() ? JobSettings() : own->second).With(overrides);
}

std::optional<Price> Prices::PriceOf(const std::string& partition) const {
  auto found = by_partition.find(Lowercase(partition));
  if (found == by_partition.end()) found = by_partition.find("");
  return found == by_partition.end() ? std::nullopt : std::optional(found->second);
}

std::vector<fs::path> SitePaths(const fs::path& home) {
  std::vector<fs::path> files;
  for (const auto& file : {InstalledFile(), FileIn(home)}) {
    if (file) files.push_back(*file);
  }
  return files;
}

SiteFile ReadSiteFile(const fs::path& home) { return ReadAll(home, {}); }

SiteFile ReadOneSiteFile(const fs::path& file) {
  SiteFile site;
  ReadOver(file, site);
  return site;
}

SiteFile ReadSiteFileForJobs(const fs::path& home, JobSettings overrides) {
  JobSettings variables;
  for (const std::string name : {"ACCOUNT", "QOS", "RESERVATION", "WCKEY"}) {
    const auto value = Environment(("SBATCH_" + name).c_str());
    if (value) variables.Set("sbatch", Concat("--", Lowercase(name), '=', *value));
  }
  SiteFile site = ReadAll(home, variables);
  site.overrides = std::move(overrides);
  return site;
}

}  // namespace trainbench::slurm
