#include "agent/daemon/outbox.h"

#include "common/base/error.h"
#include "common/base/program.h"

namespace trainbench::agent {

bool Outbox::Add(v1::RunEvent event) {
  const bool ends = event.has_rank_ended() || event.has_released() || event.has_goodbye();
  const bool urgent = ends || event.has_prepared() || event.worker().has_phase();
  event.set_sequence(++last_sequence_);
  events_.push_back(std::move(event));
  if (ends) Spool();
  return urgent;
}

void Outbox::Spool() {
  if (spool_.Removed()) {
    spool_.Clear();
    last_spooled_ = 0;
  }
  try {
    for (const v1::RunEvent& event : events_) {
      if (event.sequence() <= last_spooled_) continue;
      spool_.Append(event, /*durable=*/event.sequence() == last_sequence_);
    }
    last_spooled_ = last_sequence_;
  } catch (const Error& error) {
    Log(std::string("results are kept in memory only: ") + error.what());
    spool_.Clear();
    last_spooled_ = 0;
  }
}

void Outbox::Fill(v1::SessionRequest& request) {
  constexpr size_t kBatchBytes = 1 << 20;
  for (size_t bytes = 0; bytes < kBatchBytes && HasUnsent(); ++sent_) {
    bytes += events_[sent_].ByteSizeLong();
    *request.add_events() = events_[sent_];
  }
}

void Outbox::Acknowledge(uint64_t sequence) {
  while (!events_.empty() && events_.front().sequence() <= sequence) {
    events_.pop_front();
    if (sent_ > 0) --sent_;
  }
  if (sequence >= last_spooled_) spool_.Clear();
}

}  // namespace trainbench::agent
