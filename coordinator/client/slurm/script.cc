#include "coordinator/client/slurm/script.h"

#include <algorithm>
#include <cctype>
#include <iomanip>

#include "common/base/error.h"
#include "common/base/ranges.h"
#include "common/base/text.h"
#include "common/protocol/secrets.h"
#include "coordinator/client/slurm/notation.h"

namespace trainbench::slurm {
namespace {

const std::map<std::string, const char*> kTemplates = {
#include "templates.inc"
};

// sbatch has quoting rules of its own, in which a backslash works everywhere.
std::string ForDirective(const std::string& text) {
  return IsPlainWord(text) ? text : Concat(std::quoted(text));
}

std::string ShellArray(const std::string& name, const Words& words) {
  return name + "=(" + Join(Mapped(words, ShellWord), " ") + ")\n";
}

std::string SharedSettings(const JobSettings& settings, JobVariables variables,
                           const Paths& paths) {
  variables["TRAINBENCH_HOME"] = paths.home;
  variables["TRAINBENCH_CACHE"] = paths.cache;
  // Only the home's first cluster has the folder "slurm" itself, and agents with short names.
  if (paths.jobs.parent_path() != paths.home)
    variables["TRAINBENCH_JOB_SUFFIX"] = paths.jobs.filename();
  std::string lines;
  for (const auto& [name, value] : variables) {
    if (!value.empty()) lines += Concat("export ", name, '=', ShellWord(value), '\n');
  }
  return Concat(lines, "programs=", ShellWord(paths.programs), '\n',
                ShellArray("coordinator_options", settings.coordinator),
                ShellArray("agent_options", settings.agent), "idle_seconds=", *settings.idle_s,
                '\n');
}

// Slurm keeps scripts and arguments, and shows them to others.
void RefuseSecret(const std::string& text) {
  if (!HoldsSecret(text)) return;
  throw InputError(
      "an option for Slurm holds a password or a token, which the job's script would show",
      "export it as a variable before this command instead; jobs inherit those");
}

std::string Filled(std::string script, const std::string& settings) {
  const size_t start = script.find('\n', script.find("# Settings")) + 1;
  RefuseSecret(settings);
  return script.replace(start, script.find("# End of the settings") - start, settings);
}

}  // namespace

Words SbatchArguments(const JobShape& job, const std::filesystem::path& logs) {
  const std::string folder = logs;
  if (std::ranges::any_of(folder, [](unsigned char c) { return c == '\\' || std::iscntrl(c); })) {
    throw InputError("Slurm cannot write logs to " + folder,
                     "choose a --home without backslashes and control characters");
  }
  JobSettings settings = job.settings;
  // The user's list has served to choose this job's nodes, and would now replace them.
  if (!job.node.empty()) settings.TakeSbatchValue("--nodelist", "-w");
  Words arguments = {"--partition=" + job.partition, Concat("--nodes=", job.nodes),
                     "--time=" + FormatMinutes(*settings.minutes),
                     "--output=" + Join(Split(folder, '%'), "%%") + "/%j.log"};
  // sbatch refuses two ways of asking for one thing, so ours is left out if the user has one.
  const auto add_unless = [&](const Words& prefixes, const std::string& argument) {
    const auto conflicts = [&](const std::string& own) {
      return std::ranges::any_of(prefixes, [&](auto& prefix) { return own.starts_with(prefix); });
    };
    if (std::ranges::none_of(settings.sbatch, conflicts)) arguments.push_back(argument);
  };
  add_unless({"--cpus-per-gpu"}, Concat("--cpus-per-task=", *settings.cpus));
  if (settings.memory_mib) add_unless({"--mem-per-"}, Concat("--mem=", *settings.memory_mib, 'M'));
  if (job.gpus > 0) {
    const std::string type = job.gpu_type == kAnyGpu ? "" : job.gpu_type + ":";
    add_unless({"--gpus", "-G"}, Concat("--gres=gpu:", type, job.gpus));
  }
  if (!job.node.empty()) arguments.push_back("--nodelist=" + job.node);
  if (job.exclusive) arguments.emplace_back("--exclusive");
  if (!job.exclude.empty()) arguments.push_back("--exclude=" + job.exclude);
  if (!settings.account.empty()) arguments.push_back("--account=" + settings.account);
  if (!settings.qos.empty()) arguments.push_back("--qos=" + settings.qos);
  if (!settings.constraint.empty()) arguments.push_back("--constraint=" + settings.constraint);
  arguments.insert(arguments.end(), settings.sbatch.begin(), settings.sbatch.end());
  RefuseSecret(Join(arguments, " "));
  return arguments;
}

JobVariables VariablesOf(const JobShape& job, uint32_t gpus) {
  return {{"TRAINBENCH_JOB_CONSTRAINT", job.settings.constraint},
          {"TRAINBENCH_JOB_GPUS", Concat(gpus)},
          {"TRAINBENCH_JOB_NODE_CPUS", Concat(job.node_cpus)},
          {"TRAINBENCH_JOB_CPUS_PER_CORE", Concat(job.cpus_per_core)}};
}

std::string BatchScript(const JobShape& job, const Paths& paths, Purpose purpose) {
  std::string own;
  for (const std::string& argument : SbatchArguments(job, paths.jobs)) {
    own += "#SBATCH " + ForDirective(argument) + "\n";
  }
  own += ShellArray("modules", job.settings.modules);
  own += Concat("for_one_campaign=", purpose == Purpose::kCampaign ? "true" : "false", '\n');
  JobVariables variables = VariablesOf(job, job.gpus);
  if (job.memory_is_estimated) variables["TRAINBENCH_JOB_MEMORY_ESTIMATED"] = "1";
  return Filled(kTemplates.at("agents"), own + SharedSettings(job.settings, variables, paths));
}

std::string StepScript(const Words& srun_options, const JobSettings& settings,
                       const JobVariables& variables, const Paths& paths) {
  return Filled(kTemplates.at("step"), ShellArray("srun_options", srun_options) +
                                           SharedSettings(settings, variables, paths));
}

}  // namespace trainbench::slurm
