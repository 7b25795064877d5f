#pragma once

#include <map>

#include "common/catalog/catalog.h"
#include "common/protocol/run_spec.h"
#include "trainbench/v1/campaign.pb.h"

namespace trainbench::scheduler {

// Lowers the models of a request's settings, which come in runs with the same model.
class LoweredModels {
 public:
  explicit LoweredModels(const v1::CampaignRequest& request) : request_(request) {}

  // The result lasts until another model is asked for.
  const model::Model& Of(const v1::RunSpec& spec) {
    const catalog::Settings settings(spec.settings().begin(), spec.settings().end());
    const std::string& name = spec.workload();
    if (std::pair(name, settings) != key_) {
      model_ = catalog::Lower({name, request_.descriptions().at(name)}, settings);
      key_ = {name, settings};
    }
    return model_;
  }

 private:
  const v1::CampaignRequest& request_;
  std::pair<std::string, catalog::Settings> key_;
  model::Model model_;
};

// Returns the micro-batches of all ranks, among which a step's global batch is divided.
inline uint64_t PartsOfStep(const v1::RunSpec& spec) {
  return uint64_t{DataParallelCount(spec)} * MicroBatchCount(spec);
}

// Returns the most samples of one rank's forward pass, or 1 before --batch max has found them.
inline int64_t MicroBatch(const v1::RunSpec& spec) {
  return (std::max(1U, spec.model().global_batch()) - 1) / PartsOfStep(spec) + 1;
}

}  // namespace trainbench::scheduler
