#include "coordinator/client/check/records.h"

#include "common/base/files.h"
#include "coordinator/scheduler/settings.h"

namespace trainbench::check {
namespace {

using namespace analysis;

// A request must fit a message of gRPC and, as JSON, a row of a query's answer.
constexpr size_t kMostBytes = 700 << 10;

v1::Diagnosis MessageOf(const HealthRow& row) {
  v1::Diagnosis it;
  it.set_node(*row.node);
  it.set_test(*row.test);
  if (row.device) it.set_device(Name(*row.device));
  it.set_device_uuid(*row.device_uuid);
  it.set_serial(*row.serial);
  it.set_verdict(Name(row.verdict));
  it.set_detail(*row.detail);
  if (row.value) it.set_value(*row.value);
  if (row.value_low) it.set_low(*row.value_low);
  if (row.value_high) it.set_high(*row.value_high);
  if (row.reference) it.set_reference(*row.reference);
  it.set_unit(*row.unit);
  it.set_against(*row.against);
  it.set_clause(*row.clause);
  it.set_hardware(*row.hardware);
  return it;
}

v1::NodeVerdict MessageOf(const NodeHealthRow& row) {
  v1::NodeVerdict it;
  it.set_node(*row.node);
  it.set_state(Name(row.state));
  it.set_reason(*row.reason);
  it.set_hardware(*row.hardware);
  it.set_serial(*row.serial);
  return it;
}

std::string Store(cli::Client& client, const std::string& name, v1::Check check) {
  v1::CampaignRequest request;
  request.set_id(RandomHex(12));
  request.set_name(name);
  *request.mutable_check() = std::move(check);
  client.Submit(scheduler::Completed(request));
  return request.id();
}

}  // namespace

std::string StoreVerdicts(cli::Client& client, const std::string& name, v1::Check about,
                          const Verdicts& verdicts) {
  auto by_node = IndexBy(RefsTo(verdicts.tests),
                         [](const HealthRow& row) { return Split(*row.node, '+')[0]; });
  v1::Check part;
  for (const NodeHealthRow& node : verdicts.nodes) {
    if (part.ByteSizeLong() > kMostBytes)
      about.add_campaigns(Store(client, name, std::exchange(part, {})));
    *part.add_nodes() = MessageOf(node);
    for (const HealthRow* row : by_node[*node.node]) *part.add_diagnoses() = MessageOf(*row);
  }
  about.MergeFrom(part);
  for (const auto& entry : verdicts.unmet_entries) about.add_unmet_entries(*entry.selectors);
  return Store(client, name, std::move(about));
}

Verdicts LoadVerdicts(cli::Client& client, const store::CheckScope& scope) {
  return {Fetch(client, store::Diagnoses(scope)), Fetch(client, store::NodeStates(scope)),
          Fetch(client, store::UnmetEntries(scope))};
}

}  // namespace trainbench::check
