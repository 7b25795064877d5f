// Draws commands from a seed, of which some are refused.
#pragma once

#include <fstream>
#include <random>

#include "coordinator/client/request/campaign_file.h"
#include "coordinator/scheduler/settings.h"
#include "tests/unit/coordinator/commands.h"

namespace trainbench::cli {

template <typename Item>
const Item& Pick(std::mt19937& random, const std::vector<Item>& items) {
  return items[random() % items.size()];
}

inline Choices DrawOption(std::mt19937& random) {
  static const std::vector<std::pair<std::string, Words>> kOptions = {
      {"engine", AllNames<run::Engine>()},
      {"tuning", {"stock", "stock", "stock,tuned"}},
      {"task", {"infer"}},
      {"precision", {"bf16", "fp16", "tf32", "fp32,bf16"}},
      {"device", {"cpu", "cuda", "tpu"}},
      {"on", {"each", "node=a", "node=a+b", "gpu=A100"}},
      {"threads", {"1", "1,2"}},
      {"smt", {"on"}},
      {"nodes", {"2", "1,2"}},
      {"ranks-per-node", {"2", "all"}},
      {"batch", {"1", "8,16,32", "512", "max"}},
      {"global-batch", {"2", "4", "33"}},
      {"accumulate", {"2", "4"}},
      {"recompute", {"on"}},
      {"shard", {"zero2", "zero3", "hsdp"}},
      {"tensor-parallel", {"2"}},
      {"data", {"mnist"}},
      {"seconds", {"10"}},
      {"repeat", {"1", "2"}}};
  const auto& [name, values] = Pick(random, kOptions);
  return {{name, {Pick(random, values)}}};
}

inline std::pair<Words, Choices> DrawCommand(std::mt19937& random) {
  static const std::string kScript = [] {
    const std::string path = testing::TempDir() + "/my advice.py";
    std::ofstream(path, std::ios::app).flush();
    return path;
  }();
  static const std::vector<std::pair<Words, Choices>> kBases = {
      {{"fnn"}, {}},
      {{"cnn-mnist"}, {}},
      {{"gan"}, {}},
      {{"lstm"}, {}},
      {{"xmc"}, {}},
      {{"llama-small"}, {}},
      {{"llama-small"}, {{"shard", {"zero3"}}, {"ranks-per-node", {"2"}}}},
      {{"llama-small"}, {{"tensor-parallel", {"2"}}, {"ranks-per-node", {"2"}}}},
      {{"fnn"}, {{"tuning", {"stock"}}, {"accumulate", {"4"}}, {"batch", {"1"}}}},
      {{"fnn", "memory"}, {}},
      {{kScript}, {{"threads", {"1"}}}},
      {{kScript},
       {{"arguments", {"{batch}", "--workers={n}"}}, {"batch", {"3"}}, {"set", {"n=1"}}}},
      {{kScript},
       {{"arguments", {"{global_batch}", "{precision}"}},
        {"global-batch", {"6"}},
        {"precision", {"fp32"}}}}};
  auto [targets, choices] = Pick(random, kBases);
  for (size_t count = random() % 4; count > 0; --count)
    choices = Override(choices, DrawOption(random));
  return {targets, choices};
}

// Does what `run` does before it submits. Throws InputError.
inline v1::CampaignRequest Accepted(v1::CampaignRequest request, const std::string& id = "test") {
  request.set_id(id);
  request = scheduler::Completed(request);
  scheduler::ExpandSweeps(request);
  return request;
}

}  // namespace trainbench::cli
