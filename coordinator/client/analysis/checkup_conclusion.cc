// The methods of Checkup that turn what it has gathered into verdicts and warnings.
#include "common/base/ranges.h"
#include "coordinator/client/analysis/checkup.h"

namespace trainbench::analysis {
namespace {

using enum Health;

std::string OtherLoadText(double share) {
  return "other processes took " + PercentText(share) + " of its cores";
}

// Returns 0 if the node does not tell. NCCL takes RDMA where there is any, and Gloo never does.
uint32_t NominalMegabits(const v1::Node& node, std::optional<Device> device) {
  if (run::IsGpu(device) && node.rdma_megabits_per_s() > 0) return node.rdma_megabits_per_s();
  return node.networks().empty() ? 0 : node.networks(0).megabits_per_s();
}

}  // namespace

std::string Checkup::RemarkOn(const Subject& subject, Health verdict) const {
  const auto& [nodes, test, device] = subject.test;
  if (subject.test.IsLink()) {
    const v1::Node& a = FirstOf(nodes).hello.node();
    const v1::Node& b = FirstOf(Split(nodes, '+').back()).hello.node();
    const double megabits = std::min(NominalMegabits(a, device), NominalMegabits(b, device));
    // Agents under one kernel use loopback.
    if (megabits == 0 || a.boot_id() == b.boot_id()) return "";
    return Concat("its nominal ", megabits / 1e3, " Gb/s would allow ",
                  FigureText(test, megabits * 1e6 / 8));
  }
  if (run::IsGpu(device))
    return throttling_.contains(nodes) && test == Name(Work::kMatmul) ? throttling_.at(nodes) : "";
  return other_load_.contains(nodes) && verdict != kOk ? OtherLoadText(other_load_.at(nodes)) : "";
}

void Checkup::AddRulings() {
  const std::vector<Ruling> rulings = Judge(probes_.Probes(), thresholds_);
  for (size_t i = 0; i < rulings.size(); ++i) {
    const Subject& subject = probes_.Subjects()[i];
    for (HealthRow& row : RowsOfRuling(subject.test, probes_.Probes()[i], rulings[i])) {
      row.device_uuid = subject.device_uuid;
      if (const std::string remark = RemarkOn(subject, row.verdict); !remark.empty())
        row.detail = row.detail ? remark + "; " + *row.detail : remark;
      rows_.push_back(std::move(row));
    }
  }
}

void Checkup::AddUnmeasured() {
  const std::set<std::string> bad = BadNodes(rows_);
  std::map<NodeTest, std::vector<size_t>> judged;
  for (size_t i = 0; i < rows_.size(); ++i) {
    const HealthRow& row = rows_[i];
    for (const std::string& node : Split(*row.node, '+'))
      judged[{node, *row.test, *row.test == kLinkTest ? std::nullopt : row.device}].push_back(i);
  }
  const std::string alone = "no other node of its kind was there with it";
  for (const auto& [name, node] : nodes_) {
    for (const Expectation& wanted : contract_) {
      if (!wanted.Fits(node)) continue;
      for (const auto& [what, floor] : wanted.Floors(node)) {
        const NodeTest test{name, what.second, what.first};
        if (!judged.contains(test)) {
          judged[test] = {rows_.size()};
          AddRow(test, kUntested,
                 "--expect requires it, but " +
                     (test.IsLink() ? bad.contains(name) ? "the node is bad" : alone
                      : run::IsGpu(test.device) && node.agent.gpu_count == 0
                          ? "it has no GPU"
                          : std::string("it did not run, or too few nodes were there together")));
        }
        for (const size_t i : judged[test]) {
          if (!rows_[i].clause) rows_[i].clause = FloorText(test.test, floor);
        }
      }
    }
    if (should_link_.contains(name) && !judged.contains({name, kLinkTest}) && !bad.contains(name)) {
      AddRow({name, kLinkTest}, kUntested,
             alone + "; --idle makes early nodes wait longer, and --link-rounds 0 tests no links");
      judged.try_emplace({name, kLinkTest});
    }
  }
  for (const NodeTest& test : probes_.OpenFaults()) {
    if (!nodes_.contains(test.nodes) || judged.contains(test)) continue;
    AddRow(test, kUntested,
           Concat("an earlier check found it slow, and this one did not repeat it; check it ",
                  test.IsLink() ? "together with a node of the same kind" : "with that contract",
                  ", or leave that history out with --since"));
  }
}

void Checkup::AddIdentities(Verdicts& verdicts) const {
  for (NodeHealthRow& row : verdicts.nodes) {
    row.hardware = FirstOf(*row.node).agent.hardware;
    row.serial = FirstOf(*row.node).hello.node().serial();
  }
  for (HealthRow& row : verdicts.tests) {
    const CheckedNode& node = FirstOf(*row.node);
    row.hardware = node.agent.hardware;
    if (*row.node == node.Name()) row.serial = node.hello.node().serial();
    for (const v1::Gpu& gpu : node.hello.node().gpus()) {
      if (gpu.uuid() != *row.device_uuid) continue;
      row.serial = gpu.serial();
      row.device = node.MainDevice();
    }
  }
}

Verdicts Checkup::Conclude(const std::vector<HealthRow>& inspections) {
  AddRulings();
  rows_.insert(rows_.end(), inspections.begin(), inspections.end());
  AddUnmeasured();
  Verdicts verdicts = VerdictsOf(std::move(rows_));
  AddIdentities(verdicts);
  return verdicts;
}

Words Checkup::Warnings() const {
  Words warnings = Mapped(throttling_, [](const auto& it) { return it.second; });
  for (const auto& [node, share] : other_load_)
    warnings.push_back(node + ": " + OtherLoadText(share));
  return warnings;
}

}  // namespace trainbench::analysis
