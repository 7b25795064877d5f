#include "coordinator/slurm/script.h"

#include <algorithm>
#include <cctype>
#include <iomanip>

#include "common/core/error.h"
#include "common/core/text.h"
#include "coordinator/slurm/notation.h"
#include "script_text.h"

namespace trainbench::slurm {
namespace {

// sbatch has rules of its own, in which a backslash works everywhere.
std::string ForDirective(const std::string& text) {
  return IsPlainWord(text) ? text : Concat(std::quoted(text));
}

std::string ShellArray(const std::string& name, Words words) {
  std::ranges::transform(words, words.begin(), ShellWord);
  return name + "=(" + Join(words, " ") + ")\n";
}

}  // namespace

Words SbatchArguments(const JobShape& job, const std::filesystem::path& home) {
  const std::string folder = JobFolder(home);
  if (std::ranges::any_of(folder, [](unsigned char c) { return c == '\\' || std::iscntrl(c); })) {
    throw InputError("Slurm cannot write logs to " + folder,
                     "choose a --home without backslashes and control characters");
  }
  const JobSettings& settings = job.settings;
  Words arguments = {"--partition=" + job.partition, Concat("--nodes=", job.nodes),
                     "--time=" + FormatMinutes(*settings.minutes),
                     "--output=" + Join(Split(folder, '%'), "%%") + "/%j.log"};
  // sbatch refuses two ways of asking for one thing, so the user's way stands alone.
  const auto add_unless = [&](const Words& rivals, const std::string& argument) {
    const auto is_rival = [&](const std::string& own) {
      return std::ranges::any_of(rivals, [&](auto& rival) { return own.starts_with(rival); });
    };
    if (std::ranges::none_of(settings.sbatch, is_rival)) arguments.push_back(argument);
  };
  add_unless({"--cpus-per-gpu"}, Concat("--cpus-per-task=", *settings.cpus));
  if (settings.memory_mib) add_unless({"--mem-per-"}, Concat("--mem=", *settings.memory_mib, 'M'));
  if (job.gpus > 0) {
    const std::string type = job.gpu_type == kAnyGpu ? "" : job.gpu_type + ":";
    add_unless({"--gpus", "-G"}, Concat("--gres=gpu:", type, job.gpus));
  }
  if (!job.node.empty())
    arguments.insert(arguments.end(), {"--nodelist=" + job.node, "--exclusive"});
  if (!settings.account.empty()) arguments.push_back("--account=" + settings.account);
  if (!settings.qos.empty()) arguments.push_back("--qos=" + settings.qos);
  if (!settings.constraint.empty()) arguments.push_back("--constraint=" + settings.constraint);
  arguments.insert(arguments.end(), settings.sbatch.begin(), settings.sbatch.end());
  return arguments;
}

std::string BatchScript(const JobShape& job, const Paths& paths, Purpose purpose) {
  std::string own;
  for (const std::string& argument : SbatchArguments(job, paths.home)) {
    own += "#SBATCH " + ForDirective(argument) + "\n";
  }
  own += "export TRAINBENCH_HOME=" + ShellWord(paths.home) + "\n";
  own += "export TRAINBENCH_CACHE=" + ShellWord(paths.cache) + "\n";
  own += "programs=" + ShellWord(paths.programs) + "\n";
  own += ShellArray("modules", job.settings.modules);
  own += ShellArray("coordinator_options", job.settings.coordinator);
  own += ShellArray("agent_options", job.settings.agent);
  own += Concat("idle_seconds=", *job.settings.idle_s, '\n');
  own += Concat("for_one_campaign=", purpose == Purpose::kCampaign ? "true" : "false", '\n');

  std::string script = kScriptTemplate;
  const size_t start = script.find('\n', script.find("# Settings")) + 1;
  return script.replace(start, script.find("# End of the settings") - start, own);
}

}  // namespace trainbench::slurm
