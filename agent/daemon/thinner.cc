#include "agent/daemon/thinner.h"

#include <algorithm>
#include <utility>

namespace trainbench::agent {
namespace {

void Extend(v1::Window& window, const v1::Window& next) {
  const double before = window.samples(), added = next.samples();
  if (next.has_loss() && before + added > 0) {
    const double known = window.has_loss() ? before : 0;
    window.set_loss((window.loss() * known + next.loss() * added) / std::max(1.0, known + added));
  }
  if (next.has_input_wait_s()) window.set_input_wait_s(window.input_wait_s() + next.input_wait_s());
  window.set_steps(window.steps() + next.steps());
  window.set_samples(window.samples() + next.samples());
  window.set_seconds(window.seconds() + next.seconds());
}

}  // namespace

void Thinner::Add(v1::WorkerEvent event) {
  // A phase costs a reading of the counters and a commit.
  constexpr int kPhaseCost = 20;
  if (event.has_window()) event.mutable_window()->set_index(event.window().index() - joined_);
  const bool discards = event.phase() == "warmup";
  if (discards) {
    window_ = epoch_ = phase_ = std::nullopt;
    joined_ = 0;
  }
  if (allowance_ > 0) {
    allowance_ -= event.has_phase() ? kPhaseCost : 1;
    return pass_(std::move(event));
  }
  if (discards) {
    warm_up_ = std::move(event);
    return;
  }
  if (event.has_window() && window_) {
    ++joined_;
    return Extend(*window_->mutable_window(), event.window());
  }
  auto& held = event.has_window() ? window_ : event.has_epoch() ? epoch_ : phase_;
  held = std::move(event);
}

void Thinner::Tick() {
  Flush();
  allowance_ = std::min(kBurst, allowance_ + kEachSecond);
}

void Thinner::Flush() {
  for (auto* held : {&warm_up_, &window_, &epoch_, &phase_}) {
    if (auto event = std::exchange(*held, std::nullopt)) pass_(std::move(*event));
  }
}

}  // namespace trainbench::agent
