#include "coordinator/client/slurm/site_file.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "common/base/files.h"
#include "common/base/quantities.h"
#include "common/catalog/fields.h"
#include "common/catalog/yaml.h"
#include "coordinator/client/slurm/notation.h"

namespace trainbench::slurm {
namespace {

using catalog::Yaml;

const Words kLists = {"modules", "sbatch", "agent", "coordinator"};
const Words kSectionKeys = {"account", "qos",     "constraint", "cpus",  "mem",         "time",
                            "idle",    "modules", "sbatch",     "agent", "coordinator", "price"};

template <typename Value>
Value Checked(const std::optional<Value>& value, const std::string& key, const std::string& text,
              const std::string& advice) {
  if (!value) throw InputError(key + " cannot be '" + text + "'", advice);
  return *value;
}

uint32_t WholeSeconds(const std::string& key, const std::string& text) {
  return static_cast<uint32_t>(std::min(std::ceil(ParseSeconds(key, text)), 1e9));
}

// Refuses the options that would put jobs or their logs where they are not looked for.
void CheckSbatchArgument(const std::string& text) {
  const std::string name = OptionName(text);
  const Words ours = {"--partition", "-p", "--nodes",           "-N",     "--ntasks",   "-n",
                      "--output",    "-o", "--array",           "-a",     "--wait",     "-W",
                      "--error",     "-e", "--ntasks-per-node", "--wrap", "--test-only"};
  if (!text.starts_with('-') || text == "--" || text == "-" ||
      name.find(' ') != std::string::npos) {
    throw InputError("sbatch cannot be '" + text + "'",
                     "give one option, joined to its value by =, such as --reservation=course");
  }
  if (name == "--clusters" || name == "--cluster" || name == "-M") {
    throw InputError("sbatch cannot hold " + name, "choose the cluster with SLURM_CLUSTERS");
  }
  if (std::ranges::count(ours, name) > 0) {
    throw InputError("sbatch cannot hold " + name,
                     "trainbench lays out the jobs and their logs itself, so leave it out");
  }
}

// Options that have a key of their own become its value, so that the job is shaped by them.
void MoveToKeys(JobSettings& settings) {
  const auto move = [&](auto& value, const char* name, const char* short_name, const auto& parse) {
    const auto parsed = parse(settings.SbatchValue(name, short_name).value_or(""));
    if (!parsed) return;
    value = parsed;
    settings.TakeSbatchValue(name, short_name);
  };
  settings.account = settings.TakeSbatchValue("--account", "-A").value_or(settings.account);
  settings.qos = settings.TakeSbatchValue("--qos", "-q").value_or(settings.qos);
  settings.constraint =
      settings.TakeSbatchValue("--constraint", "-C").value_or(settings.constraint);
  move(settings.cpus, "--cpus-per-task", "-c", ParseNumber<uint32_t>);
  move(settings.memory_mib, "--mem", "", ParseMebibytes);
  move(settings.minutes, "--time", "-t", ParseMinutes);
}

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

// `partition` is "" for the defaults.
JobSettings ReadSection(const Yaml& map, const std::string& partition, Words other_keys,
                        Prices& prices) {
  other_keys.insert(other_keys.end(), kSectionKeys.begin(), kSectionKeys.end());
  map.AllowOnly("key", other_keys);
  JobSettings section;
  for (const Yaml& value : map.Entries()) {
    const std::string& key = value.Key();
    if (value.IsNull() || std::ranges::count(kSectionKeys, key) == 0) continue;
    if (key == "price") {
      if (const auto price = ReadPrice(value)) prices.by_partition[partition] = *price;
      continue;
    }
    const bool several = value.IsList() && std::ranges::count(kLists, key) > 0;
    for (const Yaml& item : several ? value.Items() : std::vector{value}) {
      ReadScalar(item, [&](const std::string& text) { section.Set(key, text); });
    }
  }
  return section;
}

bool HoldsOnlyComments(const std::string& text) {
  return std::ranges::all_of(Split(text, '\n'), [](const std::string& line) {
    return Trim(line).empty() || Trim(line).starts_with('#');
  });
}

}  // namespace

std::string OptionName(const std::string& argument) {
  return argument.substr(0, argument.starts_with("--") ? argument.find('=') : 2);
}

void JobSettings::Set(const std::string& key, const std::string& text) {
  if (std::ranges::any_of(text, [](unsigned char c) { return std::iscntrl(c) != 0; })) {
    throw InputError(key + " holds a line break or another control character", "remove it");
  }
  if (key == "account") account = text;
  if (key == "qos") qos = text;
  if (key == "constraint") constraint = text;
  if (key == "cpus") cpus = ParseCount(key, std::string(Trim(text)));
  if (key == "idle") idle_s = WholeSeconds(key, text);
  if (key == "mem") {
    memory_mib = Checked(ParseMebibytes(text), key, text, "give a size such as 32G, or 0 for all");
  }
  if (key == "time") {
    minutes = Checked(ParseMinutes(text), key, text, "give minutes, or a time such as 1:30:00");
  }
  if (key == "modules") {
    std::ranges::copy_if(Split(text, ' '), std::back_inserter(modules),
                         [](const std::string& word) { return !word.empty(); });
  }
  if (key == "sbatch") {
    CheckSbatchArgument(sbatch.emplace_back(text));
    MoveToKeys(*this);
  }
  if (key == "agent") agent.push_back(text);
  if (key == "coordinator") coordinator.push_back(text);
}

std::optional<std::string> JobSettings::SbatchValue(const std::string& name,
                                                    const std::string& short_name) const {
  return JobSettings{.sbatch = sbatch}.TakeSbatchValue(name, short_name);
}

std::optional<std::string> JobSettings::TakeSbatchValue(const std::string& name,
                                                        const std::string& short_name) {
  std::optional<std::string> value;
  std::erase_if(sbatch, [&](const std::string& argument) {
    const std::string own = OptionName(argument);
    if (own != name && own != short_name) return false;
    value = Trim(argument.substr(std::min(argument.size(), own.size() + (own == name ? 1 : 0))));
    return true;
  });
  return value;
}

JobSettings JobSettings::With(const JobSettings& other) const {
  JobSettings both = *this;
  for (const auto text : {&JobSettings::account, &JobSettings::qos, &JobSettings::constraint}) {
    if (!(other.*text).empty()) both.*text = other.*text;
  }
  for (const auto number : {&JobSettings::cpus, &JobSettings::minutes, &JobSettings::idle_s}) {
    if (other.*number) both.*number = other.*number;
  }
  if (other.memory_mib) both.memory_mib = other.memory_mib;
  for (const auto list : {&JobSettings::modules, &JobSettings::sbatch, &JobSettings::agent,
                          &JobSettings::coordinator}) {
    std::ranges::copy(other.*list, std::back_inserter(both.*list));
  }
  return both;
}

JobSettings SiteFile::SettingsOf(const std::string& partition) const {
  const auto own = partitions.find(Lowercase(partition));
  return defaults.With(own == partitions.end() ? JobSettings() : own->second).With(overrides);
}

std::optional<Price> Prices::PriceOf(const std::string& partition) const {
  auto found = by_partition.find(Lowercase(partition));
  if (found == by_partition.end()) found = by_partition.find("");
  return found == by_partition.end() ? std::nullopt : std::optional(found->second);
}

SiteFile ReadSiteFileForJobs(const std::filesystem::path& home, JobSettings overrides) {
  SiteFile site = ReadSiteFile(home);
  site.overrides = std::move(overrides);
  JobSettings variables;
  for (const std::string name : {"ACCOUNT", "QOS", "RESERVATION", "WCKEY"}) {
    const auto value = Environment(("SBATCH_" + name).c_str());
    if (value) variables.Set("sbatch", Concat("--", Lowercase(name), '=', *value));
  }
  site.defaults = variables.With(site.defaults);
  return site;
}

SiteFile ReadSiteFile(const std::filesystem::path& home) {
  SiteFile site;
  std::error_code ignored;
  if (!std::filesystem::exists(SitePath(home), ignored)) {
    if (!std::filesystem::exists(home / "site.yml", ignored)) return site;
    throw InputError((home / "site.yml").string() + " is not read", "rename it to site.yaml");
  }
  const std::string text = catalog::ReadYamlFile(SitePath(home));
  if (HoldsOnlyComments(text)) return site;
  const Yaml root = Yaml::Parse(SitePath(home).string(), text);
  site.defaults = ReadSection(root, "", {"currency", "poll", "partitions"}, site.prices);
  for (const Yaml& value : root.Entries()) {
    if (value.IsNull()) continue;
    if (value.Key() == "currency") site.prices.currency = value.Text();
    if (value.Key() == "poll") {
      ReadScalar(value, [&](const std::string& word) { site.poll_s = WholeSeconds("poll", word); });
    }
    if (value.Key() != "partitions") continue;
    for (const Yaml& entry : value.Entries())
      site.partitions[entry.Key()] = ReadSection(entry, entry.Key(), {}, site.prices);
  }
  return site;
}

}  // namespace trainbench::slurm
