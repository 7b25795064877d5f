#include "coordinator/client/request/run_options.h"

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/quantities.h"
#include "common/base/random.h"
#include "common/base/text.h"

namespace trainbench::cli {
namespace {

// Commas inside brackets belong to a value, as in --set widths=[16,32].
Words SplitList(const std::string& name, const std::string& text) {
  Words words(1);
  int depth = 0;
  for (const char c : text) {
    depth += c == '[' ? 1 : c == ']' ? -1 : 0;
    c == ',' && depth == 0 ? void(words.emplace_back()) : words.back().push_back(c);
  }
  for (std::string& word : words) {
    word = std::string(Trim(word));
    if (word.empty() || word != ValidUtf8(word)) {
      throw InputError("--" + name + " cannot be '" + text + "'",
                       "give values in UTF-8, with one comma between them");
    }
  }
  return words;
}

Words Raw(const Choices& choices, const std::string& name) {
  return choices.contains(name) ? choices.at(name) : Words();
}

Words List(const Choices& choices, const std::string& name) {
  Words all;
  for (const std::string& text : Raw(choices, name)) {
    std::ranges::move(SplitList(name, text), std::back_inserter(all));
  }
  return all;
}

std::string Single(const Choices& choices, const std::string& name) {
  const Words words = Raw(choices, name);
  if (words.size() > 1) throw InputError("--" + name + " takes one value", "give it once");
  return words.empty() ? "" : ValidUtf8(words.front());
}

void AddLengths(const Choices& choices, v1::Sweep& sweep) {
  for (const std::string& word : List(choices, "seconds")) {
    sweep.add_lengths()->set_seconds(ParseSeconds("--seconds", word));
  }
  for (const std::string& word : List(choices, "steps")) {
    sweep.add_lengths()->set_steps(ParseCount("--steps", word));
  }
  const Words epochs = List(choices, "epochs");
  const Words accuracies = List(choices, "until-accuracy");
  if (choices.contains("seconds") + choices.contains("steps") +
          (!epochs.empty() || !accuracies.empty()) >
      1) {
    throw InputError(
        "only one of --seconds, --steps, --epochs and --until-accuracy sets the length",
        "leave the others out; --epochs may bound --until-accuracy");
  }
  if (epochs.empty() && accuracies.empty()) return;
  for (const std::string& count : epochs.empty() ? Words{""} : epochs) {
    for (const std::string& accuracy : accuracies.empty() ? Words{""} : accuracies) {
      v1::Length& length = *sweep.add_lengths();
      if (!count.empty()) length.set_epochs(ParseCount("--epochs", count));
      if (!accuracy.empty()) length.set_until_accuracy(ParseAccuracy("--until-accuracy", accuracy));
    }
  }
}

void AddBatches(const Choices& choices, v1::Sweep& sweep) {
  if (choices.contains("batch") && choices.contains("global-batch")) {
    throw InputError("--batch and --global-batch exclude each other",
                     "give --batch for each rank, or --global-batch for all together");
  }
  for (const std::string& word : List(choices, "batch")) {
    v1::Batch& batch = *sweep.add_batches();
    Lowercase(word) == "max" ? batch.set_max(true)
                             : batch.set_per_rank(ParseCount("--batch", word, 1, "max"));
  }
  for (const std::string& word : List(choices, "global-batch")) {
    sweep.add_batches()->set_global(ParseCount("--global-batch", word));
  }
}

std::string SettingKey(const std::string& text) {
  return Lowercase(Trim(text.substr(0, text.find('='))));
}

void AddSettings(const Choices& choices, v1::Sweep& sweep) {
  for (const std::string& text : Raw(choices, "set")) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos || text != ValidUtf8(text)) {
      throw InputError("--set cannot be '" + text + "'", "give KEY=VALUE; see `trainbench show`");
    }
    for (const std::string& value : SplitList("set " + SettingKey(text), text.substr(equals + 1))) {
      if (value.find('=') != std::string::npos) {
        throw InputError("--set cannot be '" + text + "'", "give each key a --set of its own");
      }
      (*sweep.mutable_settings())[SettingKey(text)].add_values(value);
    }
  }
}

}  // namespace

const std::vector<RunOption>& RunOptions() {
  static const std::vector<RunOption> kOptions = {
      {"data", "NAME|PATH", "A data set, a folder or a file (default: synthetic)"},
      {"limit", "N", "Keep a seeded subset of N samples"},
      {"skip-bad", nullptr, "Leave out images that cannot be read or have no label"},
      {"layout", "SPEC", "How to read ambiguous data: classes, parts or table=FILE,label=COLUMN"},
      {"mirror", "URL", "Where to download named data sets from"},
      {"device", "cpu|cuda|tpu", "Default: all there are"},
      {"on", "SELECTOR",
       "each, node=A (or A+B), partition=P, gpu=MODEL or tag=T "
       "(default: one agent of each hardware kind)"},
      {"seconds", "TIME", "Length of the measured part, such as 10 or 2m (default: 3)"},
      {"steps", "N", "Or so many steps"},
      {"epochs", "N", "Or so many epochs"},
      {"until-accuracy", "A",
       "Or until this test accuracy, such as 88%, within --epochs (default: 50)"},
      {"repeat", "N|auto",
       "Runs of each case (default: 3); auto goes on until intervals are within 2 %", true},
      {"threads", "N|all",
       "For each rank, on a physical core each (default: all that are allowed)"},
      {"smt", "off|on", "With on, --threads counts hardware threads (default: off)"},
      {"batch", "N|max", "For each rank (default: the workload's)"},
      {"global-batch", "N", "Or split among the ranks"},
      {"precision", "P", "fp32 (default), ieee, tf32, bf16 or fp16"},
      {"tuning", "tuned|stock", "The same mathematics made fast (default), or as people write it"},
      {"engine", "NAME", "Default: libtorch"},
      {"python", "PATH", "The interpreter for a script or a framework (default: the agent's)"},
      {"task", "train|infer", "Default: train"},
      {"nodes", "N", "Agents that train together (default: 1)"},
      {"ranks-per-node", "N|all", "Processes on each (default: 1); all is one for each GPU"},
      {"no-graph", nullptr, "Do not capture tuned CUDA steps as a graph"},
      {"set", "KEY=VALUE", "A parameter of the workload; may be repeated. See `trainbench show`"},
      {"seed", "N", "Of weights, data order and synthetic data (default: 0)"},
      {"sample", "N|all", "Run only a seeded sample of the grid of --set values and batches"},
      {"quick", nullptr, "The small, offline form of a study", true},
      {"name", "NAME", "For the campaign", true},
      {"wait", nullptr, "Wait for agents that can meet a case, instead of failing it", true},
  };
  return kOptions;
}

Choices Override(Choices base, const Choices& overrides) {
  const std::map<std::string, Words> rivals = {{"seconds", {"steps", "epochs", "until-accuracy"}},
                                               {"steps", {"seconds", "epochs", "until-accuracy"}},
                                               {"epochs", {"seconds", "steps"}},
                                               {"until-accuracy", {"seconds", "steps"}},
                                               {"batch", {"global-batch"}},
                                               {"global-batch", {"batch"}}};
  for (const auto& [name, unused] : overrides) {
    for (const std::string& rival : Raw(rivals, name)) base.erase(rival);
  }
  for (auto [name, words] : overrides) {
    if (name == "set") {  // Each key is an option of its own.
      std::ranges::copy_if(
          Raw(base, name), std::back_inserter(words), [&](const std::string& text) {
            return std::ranges::count(overrides.at("set"), SettingKey(text), SettingKey) == 0;
          });
    }
    base[name] = words;
  }
  return base;
}

v1::Sweep SweepOf(const Choices& choices) {
  v1::Sweep sweep;
  for (const std::string& word : Raw(choices, "workload")) sweep.add_workloads(word);
  for (const std::string& word : Raw(choices, "data")) sweep.add_data(word);
  for (const std::string& word : List(choices, "on")) sweep.add_on(word);
  for (const std::string& word : List(choices, "device")) sweep.add_devices(Lowercase(word));
  for (const std::string& word : List(choices, "precision")) sweep.add_precisions(Lowercase(word));
  for (const std::string& word : List(choices, "tuning")) sweep.add_tunings(Lowercase(word));
  for (const std::string& word : List(choices, "engine")) sweep.add_engines(Lowercase(word));
  for (const std::string& word : List(choices, "task")) sweep.add_tasks(Lowercase(word));
  for (const std::string& word : List(choices, "limit"))
    sweep.add_limits(ParseCount("--limit", word));
  for (const std::string& word : List(choices, "nodes"))
    sweep.add_nodes(ParseCount("--nodes", word));
  for (const std::string& word : List(choices, "ranks-per-node")) {
    sweep.add_ranks_per_node(
        Lowercase(word) == "all" ? 0 : ParseCount("--ranks-per-node", word, 1, "all"));
  }
  for (const std::string& word : List(choices, "threads")) {
    sweep.add_threads(Lowercase(word) == "all" ? 0 : ParseCount("--threads", word, 1, "all"));
  }
  for (const std::string& word : List(choices, "smt")) {
    // YAML's own words for these come from campaign files.
    const std::string choice = Lowercase(word);
    const bool on = choice == "on" || choice == "true";
    if (!on && choice != "off" && choice != "false") {
      throw InputError("--smt cannot be '" + word + "'", "give off, on, or both");
    }
    sweep.add_smt(on);
  }
  for (const std::string& word : List(choices, "seed")) {
    sweep.add_seeds(ParseCount("--seed", word, 0));
  }
  AddLengths(choices, sweep);
  AddBatches(choices, sweep);
  AddSettings(choices, sweep);
  sweep.set_skip_bad(Single(choices, "skip-bad") == "true");
  sweep.set_no_graph(Single(choices, "no-graph") == "true");
  sweep.set_python(Single(choices, "python"));
  sweep.set_layout(Join(Raw(choices, "layout"), ","));
  sweep.set_mirror(Single(choices, "mirror"));
  return sweep;
}

std::vector<v1::Sweep> SampledSweeps(const Choices& choices) {
  const v1::Sweep whole = SweepOf(choices);
  const std::string word = Lowercase(Single(choices, "sample"));
  if (word.empty() || word == "all") return {whole};
  const uint32_t wanted = ParseCount("--sample", word, 1, "all");
  const std::map<std::string, v1::Values> lists(whole.settings().begin(), whole.settings().end());
  double points = std::max(1, whole.batches_size());
  for (const auto& [key, list] : lists) points *= list.values_size();
  if (points <= wanted) return {whole};
  if (points > 1e15 || wanted > 100'000)
    throw InputError("the grid or its sample is too large", "shorten the lists, or lower --sample");
  const Random random(whole.seeds().empty() ? 0 : whole.seeds(0), Stream::kSubset);
  std::set<uint64_t> drawn;
  for (uint64_t draw = 0; drawn.size() < wanted; ++draw)
    drawn.insert(random.Below(draw, static_cast<uint64_t>(points)));
  std::vector<v1::Sweep> sweeps;
  for (uint64_t point : drawn) {
    v1::Sweep& sweep = sweeps.emplace_back(whole);
    for (const auto& [key, list] : lists) {
      v1::Values& one = (*sweep.mutable_settings())[key] = {};
      one.add_values(list.values(static_cast<int>(point % list.values_size())));
      point /= list.values_size();
    }
    sweep.clear_batches();
    if (!whole.batches().empty()) *sweep.add_batches() = whole.batches(static_cast<int>(point));
  }
  return sweeps;
}

void SetCampaignOptions(const Choices& choices, v1::CampaignRequest& request) {
  if (choices.contains("repeat")) {
    const std::string word = Single(choices, "repeat");
    request.set_auto_repeat(Lowercase(word) == "auto");
    if (!request.auto_repeat()) request.set_repeat(ParseCount("--repeat", word, 1, "auto"));
  }
  request.set_name(Single(choices, "name"));
  request.set_wait(Single(choices, "wait") == "true");
}

}  // namespace trainbench::cli
