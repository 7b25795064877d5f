#include "coordinator/client/request/campaign_file.h"

#include <algorithm>
#include <functional>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/catalog/datasets/known.h"
#include "common/catalog/targets.h"
#include "common/catalog/yaml.h"
#include "coordinator/client/request/modules.h"
#include "coordinator/client/request/scripts.h"
#include "coordinator/client/studies/studies.h"
#include "coordinator/scheduler/builtins.h"
#include "coordinator/scheduler/scripts.h"
#include "coordinator/scheduler/settings.h"
#include "coordinator/scheduler/storage.h"

namespace trainbench::cli {
namespace {

namespace fs = std::filesystem;
using catalog::Yaml;

bool IsBundled(const std::string& name) {
  return scheduler::IsBuiltIn(name) || studies::IsStudy(name) ||
         std::ranges::count(catalog::BundledNames(), name) > 0;
}

bool IsFile(const std::string& target, const fs::path& folder) {
  return !IsBundled(target) && catalog::IsExternal(target, folder);
}

// A path may hold commas.
Words TargetsIn(const std::string& text) {
  std::error_code ignored;
  return fs::exists(text, ignored) ? Words{text} : Split(text, ',');
}

// Agents run elsewhere, so a path must be absolute. A word with no slash is a data set's name
// unless only a file of that name exists.
Words ResolveData(const Words& texts, const fs::path& folder) {
  Words names = datasets::Names();
  names.emplace_back("synthetic");
  Words resolved;
  std::error_code ignored;
  for (const std::string& text : texts) {
    const bool whole = !text.empty() && fs::exists(folder / text, ignored);  // It may hold commas.
    for (const std::string& part : whole ? Words{text} : Split(text, ',')) {
      std::string word(whole ? part : Trim(part));
      if (word.starts_with("~/")) word.replace(0, 1, Environment("HOME").value_or("~"));
      const bool is_path =
          std::ranges::count(names, word) == 0 && !word.empty() &&
          (word.find('/') != std::string::npos || fs::exists(folder / word, ignored));
      if (word != ValidUtf8(word))
        throw InputError("the path " + word + " is not UTF-8", "rename it");
      std::string path = fs::absolute(folder / (word + "/")).lexically_normal().parent_path();
      resolved.push_back(is_path ? path : Lowercase(word));
    }
  }
  return resolved;
}

Words Scalars(const Yaml& value) {
  if (!value.IsList()) return {value.Text()};
  Words words;
  for (const Yaml& item : value.Items()) words.push_back(item.Text());
  if (words.empty())
    throw value.Problem("the list of " + value.Key() + " is empty", "leave it out");
  return words;
}

std::string FlagOf(const Yaml& value) {
  const std::string word = Lowercase(value.Text());
  if (word == "true" || word == "yes" || word == "on") return "true";
  if (word == "false" || word == "no" || word == "off") return "false";
  throw value.Problem(value.Key() + " cannot be '" + value.Text() + "'", "write true or false");
}

// Refuses words that can only have landed among the targets by mistake.
void RefuseSlips(const Words& targets) {
  const auto script = std::ranges::find_if(targets, IsScript);
  std::error_code ignored;
  for (auto word = targets.begin(); word != targets.end(); ++word) {
    if (IsScript(*word) || IsBundled(Split(*word, ',').front())) continue;
    if (Lowercase(*word).ends_with(".yaml") || Lowercase(*word).ends_with(".yml")) continue;
    if (catalog::IsOnHub(*word) || fs::exists(fs::path(*word) / "config.json", ignored)) continue;
    if (ParseNumber<double>(*word) && !IsFile(*word, "")) {
      throw InputError(
          "'" + *word + "' is no workload",
          "separate an option's values with commas, as in --batch 32,64" +
              std::string(script < word ? ", and put a script's own arguments after `--`" : ""));
    }
    if (script < word && !fs::is_regular_file(*word) && !Nearest(*word, catalog::BundledNames())) {
      throw InputError("'" + *word + "' is no workload", "a script's own arguments go after `--`");
    }
  }
}

class RequestBuilder {
 public:
  explicit RequestBuilder(const Choices& options) : options_(WithAbsolutePaths(options)) {}

  v1::CampaignRequest Build(const Words& targets) {
    RefuseSlips(targets);
    Words workloads;
    for (const std::string& text : targets) {
      for (const std::string& target : TargetsIn(text)) {
        if (studies::IsStudy(target)) {
          AddStudy(target, /*alone=*/targets == Words{target});
        } else if (IsScript(target) || !IsFile(target, "") || !AddIfCampaign(target)) {
          workloads.push_back(AddWorkload(target, ""));
        }
      }
    }
    folder_.clear();
    if (!workloads.empty()) AddSweeps({{"workload", workloads}});
    if (options_.contains("quick") && request_.study().empty()) {
      throw InputError("only a study has a --quick form",
                       "shorten other runs with --seconds and --repeat");
    }
    if (options_.contains("arguments") && request_.scripts().empty()) {
      throw InputError("the words after `--` are for a script, and none is named",
                       "name a .py file or a module with -m, or leave them out");
    }
    if (dropped_ != nullptr && request_.scripts().empty()) throw scheduler::NeedsScript(*dropped_);
    SetCampaignOptions(Override(whole_, options_), request_);
    return request_;
  }

  v1::CampaignRequest Build(const Yaml& entry, const fs::path& folder, const Words& other_keys) {
    other_keys_ = other_keys;
    AddCampaign(entry, folder, "");
    if (dropped_ != nullptr) throw entry.Problem(scheduler::NeedsScript(*dropped_).what());
    return request_;
  }

 private:
  // A script is named only now, since one file with other arguments is another workload.
  std::vector<v1::Sweep> AddSweeps(const Choices& base) {
    Choices choices = Override(base, options_);
    // Some workloads of a study read no images.
    if (!request_.study().empty() && !base.contains("data")) choices.erase("data");
    if (std::ranges::none_of(choices["workload"], IsScript)) {
      if (const scheduler::RunOption* option = DropScriptOptions(choices)) dropped_ = option;
    }
    for (std::string& workload : choices["workload"]) {
      if (IsScript(workload)) workload = AddScript(workload, choices, request_);
    }
    v1::Sweep whole = SweepOf(choices);
    const bool is_typed = options_.contains("set") &&
                          SweepOf({{"set", options_.at("set")}}).settings().contains("path");
    scheduler::ResolveStoragePaths(whole, is_typed ? "" : folder_);
    const std::vector<v1::Sweep> sweeps = Sampled(whole, choices);
    request_.mutable_sweeps()->Add(sweeps.begin(), sweeps.end());
    return sweeps;
  }

  // Returns the name under which results show it.
  std::string AddWorkload(const std::string& target, const fs::path& folder) {
    if (IsScript(target)) return ModuleOf(target) ? target : (folder / target).string();
    if (!IsFile(target, folder)) {
      const auto study = Nearest(target, studies::Names());
      if (study && !IsBundled(target) && !Nearest(target, catalog::BundledNames()))
        throw UnknownNameError("workload or study", target, {*study});
      return ValidUtf8(target);
    }
    auto& known = *request_.mutable_descriptions();
    if (catalog::IsOnHub(target) && known.contains(target)) return target;
    const auto [description, is_config] = catalog::ReadTarget(target, folder);
    const auto& [origin, yaml] = description;
    // All configs have the same file name.
    std::string name = ValidUtf8(is_config ? origin : fs::path(target).filename().string());
    if (IsBundled(name) || (known.contains(name) && known.at(name) != yaml))
      name = ValidUtf8(origin);
    known[name] = yaml;
    return name;
  }

  bool AddIfCampaign(const fs::path& file) {
    if (catalog::IsOnHub(file)) return false;
    const Yaml root = Yaml::Parse(file.string(), catalog::ReadTarget(file, "").description.yaml);
    const auto has = [&](const char* key) { return root.IsMap() && root.Find(key) != nullptr; };
    if (has("input") || has("layers") || has("objective")) return false;
    AddCampaign(root, file.parent_path(), file.stem());
    return true;
  }

  void AddStudy(const std::string& name, bool alone) {
    if (!alone) throw InputError(name + " is a study, and a campaign of its own", "run it alone");
    const bool quick = options_.contains("quick");
    request_.set_study(name);
    request_.set_quick(quick);
    AddCampaign(*studies::Read(name).Find(quick ? "quick" : "original"), "",
                quick ? name + " (quick)" : name);
  }

  void AddCampaign(const Yaml& root, const fs::path& folder, const std::string& name) {
    folder_ = folder;
    const Choices top = Read(root, folder, /*is_case=*/false);
    whole_ = Override(whole_, top);
    if (!whole_.contains("name")) whole_["name"] = {name};
    const Yaml* cases = root.Find("cases");
    if (cases == nullptr || cases->Items().empty()) return AddSweep({&root}, top);
    for (const Yaml& entry : cases->Items()) {
      AddSweep({&entry, &root}, Override(top, Read(entry, folder, /*is_case=*/true)));
    }
  }

  // Adds the sweep, and says what is wrong with it alone, if anything.
  std::string TrySweep(const Choices& choices) {
    try {
      v1::CampaignRequest alone;
      alone.set_id("check");
      *alone.mutable_descriptions() = request_.descriptions();
      for (const v1::Sweep& sweep : AddSweeps(choices)) *alone.add_sweeps() = sweep;
      *alone.mutable_scripts() = request_.scripts();
      SetCampaignOptions(choices, alone);
      scheduler::ExpandSweeps(scheduler::Completed(alone));
    } catch (const InputError& error) {
      return error.what();
    }
    return "";
  }

  // `places` are the maps that its choices come from, the innermost first.
  void AddSweep(const std::vector<const Yaml*>& places, const Choices& choices) {
    if (!choices.contains("workload")) {
      throw places[0]->Problem("no workload is named", "add a line such as `workload: cnn-mnist`");
    }
    const std::string problem = TrySweep(choices);
    if (problem.empty()) return;
    // The line to blame is the one whose removal changes the problem.
    for (const Yaml* place : places) {
      for (const Yaml& entry : place->Entries()) {
        std::string key = entry.Key() == "workloads" ? "workload" : entry.Key();
        std::ranges::replace(key, '_', '-');
        Choices others = choices;
        const bool is_cause = key == "workload" ? problem.starts_with("unknown workload")
                              : key == "module"
                                  ? problem.find("python -m") != std::string::npos
                                  : others.erase(key) > 0 && TrySweep(others) != problem;
        if (is_cause) throw entry.Problem(problem);
      }
    }
    throw places[0]->Problem(problem);
  }

  Choices Read(const Yaml& map, const fs::path& folder, bool is_case) {
    Words keys = {"workload", "workloads", "module", "arguments"};
    if (!is_case) keys.emplace_back("cases");
    for (const scheduler::RunOption& option : scheduler::RunOptions())
      keys.emplace_back(option.name);
    const auto trace = [&](const std::string& text) { return ResolveTrace(text, folder); };
    Choices choices;
    keys.insert(keys.end(), other_keys_.begin(), other_keys_.end());
    for (const Yaml& value : map.Entries()) {
      std::string key = value.Key();
      if (std::ranges::count(other_keys_, key) > 0) continue;
      std::ranges::replace(key, '_', '-');
      if (std::ranges::count(keys, key) == 0) {
        throw value.Problem(UnknownNameError("key", value.Key(), keys).what());
      }
      if (key == "cases") continue;
      if (key == "quick") throw value.Problem("only a study has a quick form", "leave it out");
      if (key == "workloads") key = "workload";
      if (choices.contains(key)) throw value.Problem(key + " is given twice", "keep one");
      const scheduler::RunOption* option = scheduler::FindOption(key);
      if (is_case && option != nullptr && option->campaign_wide) {
        throw value.Problem(key + " applies to the whole campaign",
                            "move it to the top of the file");
      }
      choices[key] = key == "workload"               ? ReadWorkloads(value, folder)
                     : key == "module"               ? Blaming(value, ModuleTarget)
                     : key == "trace"                ? Blaming(value, trace)
                     : key == "arguments"            ? ReadArguments(value)
                     : key == "python"               ? Words{ResolvePython(value.Text(), folder)}
                     : key == "data"                 ? ResolveData(Scalars(value), folder)
                     : option->type == nullptr       ? Words{FlagOf(value)}
                     : value.IsMap() && key == "set" ? ReadSettings(value)
                                                     : Scalars(value);
    }
    // A module is a workload, and so replaces those of the lines above.
    if (const auto modules = choices.extract("module"))
      std::ranges::copy(modules.mapped(), std::back_inserter(choices["workload"]));
    return choices;
  }

  // Resolves each of the values, and names their line if that fails.
  static Words Blaming(const Yaml& value,
                       const std::function<std::string(const std::string&)>& resolve) {
    Words words = Scalars(value);
    try {
      std::ranges::transform(words, words.begin(), resolve);
    } catch (const InputError& error) {
      throw value.Problem(error.what());
    }
    return words;
  }

  Words ReadWorkloads(const Yaml& value, const fs::path& folder) {
    Words names;
    for (const std::string& text : Scalars(value)) {
      for (const std::string& word : Split(text, ',')) {
        names.push_back(AddWorkload(std::string(Trim(word)), folder));
      }
    }
    return names;
  }

  static Words ReadArguments(const Yaml& list) {
    if (!list.IsList() || std::ranges::any_of(list.Items(), &Yaml::IsMap)) {
      throw list.Problem("arguments must be a list of words",
                         "write [--batch-size, '{batch}'], with placeholders in quotes");
    }
    return list.Items().empty() ? Words() : Scalars(list);
  }

  static Words ReadSettings(const Yaml& map) {
    Words texts;
    for (const Yaml& entry : map.Entries())
      texts.push_back(entry.Key() + "=" + Join(Scalars(entry), ","));
    return texts;
  }

  Choices options_;
  Choices whole_;
  fs::path folder_;  // It is that of the campaign file that is being added.
  Words other_keys_;
  // It was given to a sweep without scripts, which is right only if another has some.
  const scheduler::RunOption* dropped_ = nullptr;
  v1::CampaignRequest request_;
};

}  // namespace

Choices WithAbsolutePaths(Choices options) {
  if (options.contains("data")) options["data"] = ResolveData(options["data"], "");
  if (options.contains("python")) {
    for (std::string& text : options["python"]) text = ResolvePython(text, "");
  }
  if (options.contains("trace")) {
    for (std::string& text : options["trace"]) text = ResolveTrace(text, "");
  }
  return options;
}

v1::CampaignRequest RequestOfEntry(const Yaml& entry, const fs::path& folder,
                                   const Words& other_keys) {
  return RequestBuilder(Choices()).Build(entry, folder, other_keys);
}

v1::CampaignRequest BuildRequest(const Words& targets, const Choices& options) {
  return RequestBuilder(options).Build(targets);
}

}  // namespace trainbench::cli
