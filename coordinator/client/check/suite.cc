#include "coordinator/client/check/suite.h"

#include "coordinator/client/request/run_options.h"

namespace trainbench::check {

using namespace analysis;

Suite::Suite(const Contract& contract, std::optional<double> seconds, double heating_s)
    : seconds_(seconds), heating_s_(heating_s) {
  for (const Expectation& wanted : contract) {
    for (const WorkloadClause& clause : wanted.workloads) {
      clauses_.emplace(clause.test, clause);
      const auto& [models, scripts] =
          std::tie(clause.request.descriptions(), clause.request.scripts());
      base_.mutable_descriptions()->insert(models.begin(), models.end());
      base_.mutable_scripts()->insert(scripts.begin(), scripts.end());
    }
  }
}

v1::Sweep Suite::SweepOf(const std::string& test, std::optional<Device> device) const {
  if (!clauses_.contains(test)) return OwnSweep(test, device);
  v1::Sweep sweep = clauses_.at(test).request.sweeps(0);
  sweep.clear_devices();
  sweep.add_devices(Name(device.value()));
  if (seconds_ && sweep.lengths().empty()) sweep.add_lengths()->set_seconds(*seconds_);
  return sweep;
}

v1::Sweep Suite::OwnSweep(const std::string& test, std::optional<Device> device) const {
  const Words words = Split(test, ' ');
  const std::string& workload = words[0];
  cli::Choices choices{{"workload", {workload}},
                       {"ranks-per-node", {"all"}},
                       {"seconds", {TextOf(seconds_.value_or(1))}}};
  if (words.size() > 1) choices["precision"] = {words[1]};
  if (device) choices["device"] = {Name(*device)};
  if (workload == Name(Work::kMatmul) && run::IsGpu(device) && heating_s_ > 0)
    choices["seconds"] = {TextOf(heating_s_)};
  if (workload == "fnn") {
    choices = cli::Override(choices, {{"steps", {"32"}},
                                      {"precision", {Name(run::Precision::kIeee)}},
                                      {"global-batch", {"128"}}});
  }
  if (workload == kLinkTest) {
    choices = cli::Override(
        choices,
        {{"nodes", {"2"}}, {"ranks-per-node", {"1"}}, {"set", {"min_bytes=16M", "max_bytes=16M"}}});
  }
  return cli::SweepOf(choices);
}

v1::CampaignRequest Suite::ForAll(const Words& named) const {
  v1::CampaignRequest request = base_;
  const auto add = [&](const char* test, std::optional<Device> device) {
    v1::Sweep& sweep = *request.add_sweeps() = OwnSweep(test, device);
    // It marks the runs as no measurement of the model.
    if (sweep.workloads(0) == "fnn") sweep.set_probe(kArithmeticTest);
    sweep.add_on("each");
    if (!named.empty()) sweep.add_on("node=" + Join(named, "+"));
  };
  if (heating_s_ > 0) add("matmul", Device::kCuda);
  add("matmul", heating_s_ > 0 ? std::optional(Device::kCpu) : std::nullopt);
  for (const char* test : {"memory", "transfer", "memtest", "fnn"}) add(test, {});
  return request;
}

v1::CampaignRequest Suite::For(std::span<const NodeTest> tests) const {
  v1::CampaignRequest request = base_;
  std::set<NodeTest> added;
  const auto add = [&](const NodeTest& test, v1::Sweep sweep, const std::string& nodes) {
    if (!added.insert(test).second) return;
    sweep.add_on("node=" + nodes);
    sweep.set_probe(TagOf(test));
    *request.add_sweeps() = std::move(sweep);
  };
  for (NodeTest test : tests) {
    const bool scales = test.test.starts_with(kScalingOf);
    if (scales) test.test.erase(0, kScalingOf.size());
    v1::Sweep sweep = SweepOf(test.test, test.device);
    add(test, sweep, test.nodes);
    if (!scales) continue;
    // Several nodes are set against one, and one node against one rank.
    if (clauses_.at(test.test).nodes == 1) sweep.clear_ranks_per_node();
    sweep.clear_nodes();
    test.test.insert(0, kBaselineOf);
    add(test, sweep, Split(test.nodes, '+')[0]);
  }
  return request;
}

}  // namespace trainbench::check
