#include "agent/daemon/products.h"

#include <set>

#include "common/base/text.h"

namespace trainbench::agent {
namespace {

constexpr double kLeastShare = 0.01;

}  // namespace

void ProductTypes::Note(const v1::WorkerEvent& event) {
  constexpr std::string_view kPrefix = "products:";
  if (event.has_started()) precision_ = event.started().precision();
  const v1::Metric& metric = event.metric();
  if (metric.name() == "cudnn_share") cudnn_share_ = metric.value();
  if (metric.name().starts_with(kPrefix))
    profiled_[metric.name().substr(kPrefix.size())] = metric.value();
}

TypeShares ProductTypes::Shares() const {
  TypeShares shares = profiled_;
  if (shares.empty() && precision_ == "fp32") {
    // Only a GPU reports that share, and there cuDNN's layers use TF32.
    shares = {{"tf32", cudnn_share_}, {"fp32", 1 - cudnn_share_}};
  } else if (shares.empty() && !precision_.empty()) {
    // The two types of "bf16+fp16" are equally fast.
    shares = {{precision_ == "ieee" ? "fp32" : Split(precision_, '+').front(), 1}};
  }
  std::erase_if(shares, [](const auto& entry) { return entry.second < kLeastShare; });
  return shares;
}

v1::Peak KnownPeak(double flops_per_s, const std::string& source) {
  v1::Peak peak;
  peak.set_flops_per_s(flops_per_s);
  peak.set_source(source);
  return peak;
}

v1::Peak UnknownPeak(const std::string& why) {
  v1::Peak peak;
  peak.set_source(why);
  return peak;
}

v1::Peak MixedPeak(const TypeShares& shares,
                   const std::function<v1::Peak(const std::string& type)>& peak_of) {
  if (shares.empty()) return UnknownPeak("the type of its products is not known");
  if (shares.size() == 1) return peak_of(shares.begin()->first);
  double flops = 0, seconds = 0;
  std::set<std::string> sources;
  for (const auto& [type, share] : shares) {
    v1::Peak peak = peak_of(type);
    if (!peak.has_flops_per_s()) return peak;
    flops += share;
    seconds += share / peak.flops_per_s();
    sources.insert(peak.source());
  }
  return KnownPeak(flops / seconds, Join(sources, " and "));
}

}  // namespace trainbench::agent
