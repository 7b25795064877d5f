// What the command line and the site files can say about a job.
#include <algorithm>
#include <cctype>
#include <cmath>

#include "common/base/quantities.h"
#include "coordinator/client/slurm/notation.h"
#include "coordinator/client/slurm/site_file.h"

namespace trainbench::slurm {
namespace {

template <typename Value>
Value Checked(const std::optional<Value>& value, const std::string& key, const std::string& text,
              const std::string& advice) {
  if (!value) throw InputError(key + " cannot be '" + text + "'", advice);
  return *value;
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
    throw InputError("sbatch cannot include " + name, "choose the cluster with SLURM_CLUSTERS");
  }
  if (std::ranges::count(ours, name) > 0) {
    throw InputError("sbatch cannot include " + name,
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

}  // namespace

uint32_t WholeSeconds(const std::string& key, const std::string& text) {
  return static_cast<uint32_t>(std::min(std::ceil(ParseSeconds(key, text)), 1e9));
}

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

void JobSettings::Clear(const std::string& key) {
  if (key == "account") account.clear();
  if (key == "qos") qos.clear();
  if (key == "constraint") constraint.clear();
  if (key == "cpus") cpus.reset();
  if (key == "idle") idle_s.reset();
  if (key == "mem") memory_mib.reset();
  if (key == "time") minutes.reset();
  if (key == "modules") modules.clear();
  if (key == "sbatch") sbatch.clear();
  if (key == "agent") agent.clear();
  if (key == "coordinator") coordinator.clear();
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

}  // namespace trainbench::slurm
