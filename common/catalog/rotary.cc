#include "common/catalog/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/base/ranges.h"
#include "common/base/text.h"

namespace trainbench::catalog {
namespace {

using Range = Fields::Range;

constexpr double kTurn = 2 * std::numbers::pi;

// What a scaling works on. It finds the plain frequencies of `base` here.
struct Rotary {
  double base;
  int64_t steps;
  std::vector<double> frequencies;
  double scale = 1;

  double HeadSize() const { return 2.0 * frequencies.size(); }

  void SetBase(double value) {
    for (size_t i = 0; i < frequencies.size(); ++i)
      frequencies[i] = std::pow(value, -2.0 * i / HeadSize());
  }
};

double Factor(const Fields& fields) { return fields.Number("factor", Range::kPositive); }

// Returns a mix of the frequency and that divided by `factor`, of which it takes `share`.
double Blend(double frequency, double factor, double share) {
  share = std::clamp(share, 0.0, 1.0);
  return frequency * (1 - share + share / factor);
}

void Linear(const Fields& fields, Rotary& rotary) {
  const double factor = Factor(fields);
  for (double& frequency : rotary.frequencies) frequency /= factor;
}

void Proportional(const Fields& fields, Rotary& rotary) {
  const double fraction = fields.Number("fraction", Range::kNotNegative, 1);
  if (fraction > 1) throw fields.Get("fraction").Problem("'fraction' must be at most 1");
  const double factor = fields.Number("factor", Range::kPositive, 1);
  const auto turning = static_cast<size_t>(fraction * rotary.HeadSize() / 2);
  for (size_t i = 0; double& frequency : rotary.frequencies)
    frequency = i++ < turning ? frequency / factor : 0;
}

void Dynamic(const Fields& fields, Rotary& rotary) {
  const double factor = Factor(fields), original = fields.Integer("original_length");
  if (rotary.steps <= original) return;
  const double growth = factor * rotary.steps / original - (factor - 1);
  rotary.SetBase(rotary.base * std::pow(growth, rotary.HeadSize() / (rotary.HeadSize() - 2)));
}

void Llama3(const Fields& fields, Rotary& rotary) {
  const double factor = Factor(fields), original = fields.Integer("original_length");
  const double low = fields.Number("low_freq_factor", Range::kPositive, 1);
  const double high = fields.Number("high_freq_factor", Range::kPositive, 4);
  if (high < low) throw fields.Value().Problem("'high_freq_factor' is below 'low_freq_factor'");
  for (double& frequency : rotary.frequencies) {
    const double turns = original * frequency / kTurn;
    frequency = Blend(frequency, factor, (high - turns) / (high - low));
  }
}

void Yarn(const Fields& fields, Rotary& rotary) {
  const double factor = Factor(fields), original = fields.Integer("original_length");
  const auto index_with_turns = [&](const char* key, double fallback) {
    const double turns = fields.Number(key, Range::kPositive, fallback);
    return rotary.HeadSize() * std::log(original / (turns * kTurn)) / (2 * std::log(rotary.base));
  };
  double first = index_with_turns("beta_fast", 32), last = index_with_turns("beta_slow", 1);
  if (fields.Flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, rotary.HeadSize() - 1);
  const double ramp = first == last ? 0.001 : last - first;
  for (int i = 0; double& frequency : rotary.frequencies)
    frequency = Blend(frequency, factor, (i++ - first) / ramp);

  const auto gain = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const double mscale = fields.Number("mscale", Range::kNotNegative, 0);
  const double all = fields.Number("mscale_all_dim", Range::kNotNegative, 0);
  rotary.scale = fields.Number("attention_factor", Range::kPositive,
                               mscale > 0 && all > 0 ? gain(mscale) / gain(all) : gain(1));
}

std::vector<double> Divisors(const Yaml& list, size_t count) {
  if (list.Items().size() != count) {
    throw list.Problem(
        Concat("'", list.Key(), "' has ", list.Items().size(), " values, not ", count),
        "give one for each pair of a head's elements");
  }
  return Mapped(list.Items(), [](const Yaml& item) {
    const auto number = ParseFinite(Trim(item.Text()));
    if (number > 0) return *number;
    throw item.Problem("'" + item.Key() + "' must hold numbers above 0");
  });
}

void LongRope(const Fields& fields, Rotary& rotary) {
  const double factor = Factor(fields), original = fields.Integer("original_length", {}, 2);
  const size_t count = rotary.frequencies.size();
  const std::vector<double> within = Divisors(fields.Get("short_factor"), count);
  const std::vector<double> beyond = Divisors(fields.Get("long_factor"), count);
  for (size_t i = 0; i < count; ++i)
    rotary.frequencies[i] /= (rotary.steps > original ? beyond : within)[i];
  rotary.scale = fields.Number("attention_factor", Range::kPositive,
                               std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(original)));
}

struct Scaling {
  Words keys;
  void (*apply)(const Fields& fields, Rotary& rotary);
};

const Scaling& ScalingOf(const Yaml& rotary, const Variables& variables) {
  static const std::map<std::string, Scaling> scalings = {
      {"none", {{}, [](const Fields& /*fields*/, Rotary& /*rotary*/) {}}},
      {"linear", {{"factor"}, Linear}},
      {"proportional", {{"factor", "fraction"}, Proportional}},
      {"dynamic", {{"factor", "original_length"}, Dynamic}},
      {"llama3", {{"factor", "original_length", "low_freq_factor", "high_freq_factor"}, Llama3}},
      {"yarn",
       {{"factor", "original_length", "beta_fast", "beta_slow", "truncate", "attention_factor",
         "mscale", "mscale_all_dim"},
        Yarn}},
      {"longrope",
       {{"factor", "original_length", "short_factor", "long_factor", "attention_factor"},
        LongRope}},
  };
  const Yaml* named = rotary.IsMap() ? rotary.Find("scaling") : nullptr;
  const std::string name = named ? Evaluate(*named, variables) : "none";
  if (scalings.contains(name)) return scalings.at(name);
  throw rotary.Problem(UnknownNameError("scaling", name, KeysOf(scalings)).what());
}

}  // namespace

void ReadRotary(const Yaml& rotary, const Variables& variables, int64_t steps,
                model::GroupedAttention& attention) {
  constexpr int64_t kWidestHead = 4096;  // Every layer lists its frequencies.
  if (attention.head_size % 2 != 0 || attention.head_size > kWidestHead) {
    throw rotary.Problem(Concat("rotary positions need an even head size of at most ", kWidestHead,
                                ", not ", attention.head_size),
                         "change 'head_size'");
  }
  const Scaling& scaling = ScalingOf(rotary, variables);
  Words keys = {"base", "scaling"};
  keys.insert(keys.end(), scaling.keys.begin(), scaling.keys.end());
  const Fields fields(rotary, "rotary", keys, variables);
  Rotary result{fields.Number("base", Range::kPositive, 10000), steps,
                std::vector<double>(attention.head_size / 2)};
  result.SetBase(result.base);
  scaling.apply(fields, result);
  for (double& frequency : result.frequencies) {
    frequency = static_cast<float>(frequency);
    if (std::isfinite(frequency * result.scale)) continue;
    throw rotary.Problem("these rotary settings give no finite frequencies",
                         "check the base and the factors");
  }
  attention.frequencies = std::move(result.frequencies);
  attention.rotary_scale = result.scale;
}

}  // namespace trainbench::catalog
