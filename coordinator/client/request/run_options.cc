#include "coordinator/client/request/run_options.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/error.h"
#include "common/base/quantities.h"
#include "common/base/random.h"
#include "common/base/table.h"

namespace trainbench::cli {
namespace {

using scheduler::Form;
using scheduler::RunOption;

// Commas inside brackets belong to a value, as in --set widths=[16,32].
Words SplitList(const std::string& name, const std::string& text) {
  Words words(1);
  int depth = 0;
  for (const char c : text) {
    depth += c == '[' ? 1 : c == ']' ? -1 : 0;
    if (c == ',' && depth == 0) {
      words.emplace_back();
    } else {
      words.back().push_back(c);
    }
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
    if (Lowercase(word) == "max") {
      batch.set_max(true);
    } else {
      batch.set_per_rank(ParseCount("--batch", word, 1, "max"));
    }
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

// YAML may write any of these pairs.
std::optional<bool> ParseSwitch(const std::string& word) {
  if (word == "on" || word == "true" || word == "yes" || word == "1") return true;
  if (word == "off" || word == "false" || word == "no" || word == "0") return false;
  return std::nullopt;
}

// Returns the option's values as its field stores them.
Words ParseValues(const RunOption& option, const Choices& choices) {
  const std::string name = option.name, flag = "--" + name;
  if (option.form == Form::kData) return Raw(choices, name);  // Paths may contain commas.
  if (name == "layout") return {Join(Raw(choices, name), ",")};
  if (name == "count-samples") return {Lowercase(Single(choices, name))};
  if (option.form == Form::kText) return {Single(choices, name)};
  if (option.form == Form::kFlag) return {Single(choices, name) == "true" ? "true" : "false"};
  Words values = List(choices, name);
  if (option.form == Form::kSelector) return values;
  for (std::string& value : values) {
    const std::string word = Lowercase(value);
    if (option.form == Form::kChoice) {
      value = word;
    } else if (option.form == Form::kCount) {
      const std::string other = Join(option.choices, "");
      value = Concat(word == other ? 0 : ParseCount(flag, value, option.least, other));
    } else if (const std::optional<bool> on = ParseSwitch(word)) {
      value = *on ? "true" : "false";
    } else {
      throw InputError(flag + " cannot be '" + value + "'", "give off, on, or both");
    }
  }
  return values;
}

// Returns the values that the sweep has for an option, as users type them.
Words PrintValues(const RunOption& option, const v1::Sweep& sweep) {
  const std::string name = option.name;
  Words values;
  const auto add = [&](double value) {
    if (value != 0)
      values.push_back(value == std::floor(value) ? FormatFixed(value, 0) : TextOf(value));
  };
  if (option.form == Form::kParameters) {
    for (const auto& [key, list] : sweep.settings())
      values.push_back(key + "=" + Join(list.values(), ","));
    std::ranges::sort(values);
  } else if (option.form == Form::kLength) {
    for (const v1::Length& length : sweep.lengths()) {
      add(name == "seconds"  ? length.seconds()
          : name == "steps"  ? length.steps()
          : name == "epochs" ? length.epochs()
                             : length.until_accuracy());
    }
  } else if (option.form == Form::kBatch) {
    for (const v1::Batch& batch : sweep.batches()) {
      if (name == "batch" && batch.max()) values.emplace_back("max");
      add(name == "batch" ? batch.per_rank() : batch.global());
    }
  } else if (option.form != Form::kCampaign) {
    values = scheduler::FieldValues(sweep, option.sweep_field);
  }
  Words distinct;
  for (std::string& value : values) {
    if (option.form == Form::kSwitch) value = value == "true" ? "on" : "off";
    if (option.form == Form::kCount && value == "0" && !option.choices.empty())
      value = option.choices[0];
    if (std::ranges::count(distinct, value) == 0) distinct.push_back(value);
  }
  return distinct;
}

}  // namespace

Words WithSwitchValues(Words words) {
  for (auto word = words.begin(); word != words.end() && *word != "--"; ++word) {
    const RunOption* option =
        word->starts_with("--") ? scheduler::FindOption(word->substr(2)) : nullptr;
    if (option == nullptr || option->form != Form::kSwitch) continue;
    const std::string next = word + 1 == words.end() ? "" : Lowercase(word[1]);
    const std::string first = next.substr(0, next.find(','));
    // No target is a number, so that is a wrong value, which gets its own message.
    if (!ParseSwitch(first) && !ParseNumber<uint64_t>(first)) *word += "=on";
  }
  return words;
}

Choices Override(Choices base, const Choices& overrides) {
  for (const RunOption& option : scheduler::RunOptions()) {
    if (!overrides.contains(option.name)) continue;
    for (const std::string& replaced : option.replaces) base.erase(replaced);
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
  for (const RunOption* option : scheduler::SweepOptions()) {
    if (option->form == Form::kLength) {
      AddLengths(choices, sweep);
    } else if (option->form == Form::kBatch) {
      AddBatches(choices, sweep);
    } else if (option->form == Form::kParameters) {
      AddSettings(choices, sweep);
    } else {
      for (const std::string& value : ParseValues(*option, choices))
        scheduler::AddFieldValue(sweep, option->sweep_field, value);
    }
  }
  return sweep;
}

Choices ChoicesOf(const v1::Sweep& sweep) {
  Choices choices = {{"workload", {sweep.workloads().begin(), sweep.workloads().end()}}};
  for (const RunOption& option : scheduler::RunOptions()) {
    if (Words values = PrintValues(option, sweep); !values.empty())
      choices[option.name] = std::move(values);
  }
  return choices;
}

std::vector<v1::Sweep> Sampled(const v1::Sweep& whole, const Choices& choices) {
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
