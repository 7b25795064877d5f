#include "agent/telemetry/inspector.h"

#include <algorithm>

namespace trainbench::telemetry {

std::optional<v1::Inspection> Inspector::Report(double seconds) {
  const std::optional<Findings> found = Examine(seconds);
  if (!found) return std::nullopt;
  v1::Inspection row;
  row.set_test(test_);
  row.set_device(device_);
  if (!found->faults.empty()) {
    row.set_verdict("failed");
    row.set_detail(Join(found->faults, "; also, "));
  } else if (!found->unread.empty()) {
    row.set_verdict("untested");
    row.set_detail(Join(found->unread, "; also, "));
  } else {
    row.set_verdict("ok");
    row.set_detail(found->remark);
  }
  if (found->value) row.set_value(*found->value);
  if (found->reference) row.set_reference(*found->reference);
  row.set_unit(found->unit);
  return row;
}

bool IsFlood(uint64_t errors, double seconds, double allowed_per_minute) {
  return errors > allowed_per_minute * std::max(1.0, seconds / 60);
}

}  // namespace trainbench::telemetry
