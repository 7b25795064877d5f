// Reads a config's rotary positions, as transformers 4 and 5 write them.
#include "common/base/ranges.h"
#include "common/base/text.h"
#include "common/catalog/hugging_face/families.h"

namespace trainbench::catalog {
namespace {

using Range = Fields::Range;

class Rope {
 public:
  Rope(const ConfigKeys& config, int64_t head_size, int64_t positions)
      : config_(config),
        rope_(config.Object(config.Has("rope_scaling") ? "rope_scaling" : "rope_parameters")),
        head_size_(head_size),
        positions_(positions) {}

  std::string Settings() && {
    RefuseOtherForms();
    const std::string type_key = rope_.Has("rope_type") ? "rope_type" : "type";
    const std::string type = rope_.Text(type_key, "default");
    Add("base", Holder("rope_theta").Number("rope_theta", Range::kPositive, 10000));
    if (type != "default") settings_.push_back("scaling: " + type);
    if (type == "linear") {
      Copy("factor");
    } else if (type == "dynamic") {
      Copy("factor");
      Add("original_length", positions_);
    } else if (type == "llama3") {
      for (const char* key : {"factor", "low_freq_factor", "high_freq_factor"}) Copy(key);
      Add("original_length", OriginalLength());
    } else if (type == "yarn") {
      ReadYarn();
    } else if (type == "longrope") {
      ReadLongRope();
    } else if (type == "proportional") {
      if (rope_.Has("factor")) Copy("factor");
    } else if (type != "default") {
      throw rope_.Refusal(
          type_key, "trainbench lacks that scaling",
          "it has default, linear, dynamic, llama3, yarn, longrope and proportional");
    }
    ReadFraction(type == "proportional");
    return Join(settings_, ", ");
  }

 private:
  // A value within the object wins over one beside it.
  const ConfigKeys& Holder(const std::string& key) const {
    return rope_.Has(key) ? rope_ : config_;
  }

  // Here the value beside the object wins.
  int64_t OriginalLength() const {
    const std::string key = "original_max_position_embeddings";
    return (config_.Has(key) ? config_ : rope_).Integer(key, positions_);
  }

  void Add(const std::string& key, double value) { settings_.push_back(key + ": " + Exact(value)); }
  void Copy(const std::string& key) { Add(key, rope_.Number(key, Range::kPositive)); }

  void RefuseOtherForms() const {
    if (config_.Flag("rope_interleaved", false)) {
      throw config_.Refusal("rope_interleaved", "trainbench turns the two halves of a head",
                            "set it to false in a copy, which costs the same");
    }
    for (const char* key : {"full_attention", "sliding_attention"}) {
      if (!rope_.Contains(key)) continue;
      throw rope_.Problem(key, "gives one type of layer rotary positions of its own",
                          "give one set of them for all layers");
    }
  }

  void ReadFraction(bool proportional) {
    const std::string key = "partial_rotary_factor";
    const double fraction = Holder(key).Number(key, Range::kNotNegative, 1);
    if (fraction == 1) return;
    if (proportional && fraction < 1) return Add("fraction", fraction);
    throw Holder(key).Refusal(key, "this type of model turns whole heads", "remove the key");
  }

  void ReadExtension() {
    const double growth = static_cast<double>(positions_) / OriginalLength();
    Add("factor", rope_.Number("factor", Range::kPositive, growth));
    Add("original_length", OriginalLength());
    if (rope_.Has("attention_factor")) Copy("attention_factor");
  }

  void ReadYarn() {
    ReadExtension();
    for (const char* key : {"beta_fast", "beta_slow", "mscale", "mscale_all_dim"}) {
      if (rope_.Number(key, Range::kNotNegative, 0) > 0) Copy(key);
    }
    if (!rope_.Flag("truncate", true)) settings_.emplace_back("truncate: false");
  }

  void ReadLongRope() {
    ReadExtension();
    for (const std::string key : {"short_factor", "long_factor"}) {
      const std::vector<double> factors = rope_.PositiveNumbers(key);
      if (std::ssize(factors) != head_size_ / 2) {
        throw rope_.Problem(key, Concat("has ", factors.size(), " values, not ", head_size_ / 2),
                            "give one for each pair of a head's elements");
      }
      settings_.push_back(key + ": [" + Join(Mapped(factors, Exact), ", ") + "]");
    }
  }

  const ConfigKeys& config_;
  ConfigKeys rope_;
  int64_t head_size_;
  int64_t positions_;
  Words settings_;
};

}  // namespace

std::string RotarySettings(const ConfigKeys& config, int64_t head_size, int64_t positions) {
  return Rope(config, head_size, positions).Settings();
}

}  // namespace trainbench::catalog
