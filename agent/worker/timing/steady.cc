#include "agent/worker/timing/steady.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>

#include "common/base/text.h"

namespace trainbench::worker {
namespace {

using Blocks = std::span<const Block>;

// So many first steps may all be slow alike, as while a compiler meets new shapes.
constexpr int64_t kFirstSteps = 5;
// A slow start can be flat for 4 s, and shows only when it ends.
constexpr double kWatchSeconds = 5;
// The bound is the longer of these two.
constexpr double kBoundSeconds = 20, kBoundCycles = 40;
// Less than this cannot tell a change from noise.
constexpr double kLeastSeconds = 2.5;
constexpr size_t kLeastBlocks = 4;

Block operator+(Block a, Block b) { return {a.steps + b.steps, a.seconds + b.seconds}; }

double PaceOf(Block block) { return std::max(block.seconds, 1e-9) / block.steps; }

Block Total(Blocks blocks) {
  Block total;
  for (const Block block : blocks) total = total + block;
  return total;
}

double ShareOfBound(double seconds) { return std::min(seconds / kBoundSeconds, 1 / kBoundCycles); }

// Returns the deviation of a block's log pace. Neighbours tell it, so a change adds little.
double Noise(Blocks blocks) {
  std::vector<double> jumps;
  for (size_t i = 1; i < blocks.size(); ++i) {
    jumps.push_back(std::abs(std::log(PaceOf(blocks[i]) / PaceOf(blocks[i - 1]))));
  }
  std::ranges::sort(jumps);
  return 1.05 * jumps[jumps.size() / 2];
}

// Returns how far the pace of all is from that of a last part that clearly differs, or 0.
double Shift(Blocks blocks) {
  const size_t count = blocks.size();
  const Block whole = Total(blocks);
  const double noise = Noise(blocks);
  double largest = 0;
  Block head;
  for (size_t split = 1; split <= count - std::max<size_t>(2, count / 8); ++split) {
    head = head + blocks[split - 1];
    const Block tail{whole.steps - head.steps, whole.seconds - head.seconds};
    const double chance = 4 * noise * std::sqrt(1.0 / split + 1.0 / (count - split));
    if (std::abs(std::log(PaceOf(head) / PaceOf(tail))) > chance) {
      largest = std::max(largest, std::abs(std::log(PaceOf(whole) / PaceOf(tail))));
    }
  }
  return largest;
}

// Returns the change of the log pace if it goes on through the last four fifths, or 0. Unless it
// must be `proven`, noise may hide it in one of them.
double Drift(Blocks blocks, bool proven = false) {
  const size_t size = blocks.size() / 5;
  if (size < 2) return 0;
  // Other load only ever slows a step, so the lower quartile ignores its bursts.
  std::array<double, 4> levels{};
  for (size_t i = 0; i < levels.size(); ++i) {
    std::vector<double> paces(size);
    std::ranges::transform(blocks.last(4 * size).subspan(i * size, size), paces.begin(), PaceOf);
    std::ranges::sort(paces);
    levels[i] = paces[size / 4];
  }
  const double change = std::log(levels.back() / levels.front());
  const double error = Noise(blocks) * std::sqrt(2.0 / size);
  if (std::abs(change) <= (proven ? 5 : 2.5) * error) return 0;
  const double least = proven ? 0.1 : 0.1 - 2 * error / std::abs(change);
  for (size_t i = 1; i < levels.size(); ++i) {
    if (std::log(levels[i] / levels[i - 1]) / change <= least) return 0;
  }
  return change;
}

// Returns whether the halves differ enough to be worth a longer look.
bool Leans(Blocks blocks) {
  const size_t half = blocks.size() / 2;
  const double ratio = PaceOf(Total(blocks.first(half))) / PaceOf(Total(blocks.subspan(half)));
  return std::abs(std::log(ratio)) > std::max(0.01, 2 * Noise(blocks) * std::sqrt(2.0 / half));
}

// Returns half of the 95 % interval of the pace, as a fraction of it.
double Margin(Blocks blocks) {
  const double count = blocks.size();
  const Block whole = Total(blocks);
  double squares = 0;
  for (const Block block : blocks) {
    squares += std::pow(block.seconds - PaceOf(whole) * block.steps, 2);
  }
  const double students_t = 2 + 4 / (count - 1);  // This is slightly above the true quantile.
  return students_t * std::sqrt(squares * count / (count - 1)) / whole.seconds;
}

}  // namespace

void WarmUp::Add(Block block) {
  if (steps_ > 0) {  // The first step does much that no other does.
    open_ = open_ + block;
    seconds_ += block.seconds;
    spent_ += ShareOfBound(block.seconds);
  }
  steps_ += block.steps;
  if (open_.seconds >= block_s_ / 2) paces_.push_back(PaceOf(std::exchange(open_, {})));
  step_s_ = paces_.empty() ? PaceOf(block) : paces_.back();
  const double recent = paces_.size() < 2 ? step_s_ : std::min(step_s_, paces_.end()[-2]);
  // Noise only ever slows a step, so the pace has settled once two blocks set no clear record.
  const bool settled =
      paces_.size() >= 3 && recent > 0.95 * *std::min_element(paces_.begin(), paces_.end() - 2);
  done_ = done_ || (settled && steps_ >= kFirstSteps && seconds_ >= 2 * block_s_) || spent_ >= 1;
  if (done_) step_s_ = recent;
}

void Judge::Retake() {
  first_ = blocks_.size();
  spent_before_ = spent_;
}

Verdict Judge::Add(Block block, bool reached) {
  const double usual_s = block.steps * std::exchange(step_s_, PaceOf(block));
  spent_ += ShareOfBound(block.seconds);
  if (blocks_.size() > first_ && blocks_.back().seconds < kWindowSeconds / 2) {
    blocks_.back() = blocks_.back() + block;
  } else {
    blocks_.push_back(block);
  }
  // Steps that keep getting slower would push the bound ahead of them for ever.
  const bool overdue = (reached || adapts_) && Total(blocks_).seconds >= 2 * kBoundSeconds;
  if (overdue && Drift(blocks_, /*proven=*/true) >= std::log(2.0)) return Verdict::kUnsteady;
  // One stall is late compilation. If there are more, they belong to the work.
  if (may_stall_ && spent_ < 2 && block.seconds - usual_s > std::max(1.0, 2 * usual_s)) {
    may_stall_ = false;
    step_s_ = usual_s / block.steps;
    return Verdict::kRetake;
  }
  return reached || spent_ < 0.5 ? Decide(reached) : Verdict::kMore;
}

Verdict Judge::Decide(bool reached) const {
  const Blocks blocks = blocks_, take = blocks.subspan(first_);
  if (take.size() < kLeastBlocks || Total(take).seconds < kLeastSeconds) {
    return reached && !adapts_ ? Verdict::kEnough : Verdict::kMore;
  }
  if (adapts_ && Total(blocks).seconds < kWatchSeconds) return Verdict::kMore;
  if (spent_ < 0.5 && Shift(take) > (adapts_ ? 0.02 : 0.05)) return Verdict::kRetake;
  if (!reached || (adapts_ && spent_before_ >= 1 && spent_ < 2)) return Verdict::kMore;
  const double change = Drift(blocks, /*proven=*/spent_ >= 2);
  if (adapts_ && spent_ < 1) {
    // A short take can look steady by luck, so it must be as long as what came before it.
    const Blocks recent = blocks.subspan(std::min(first_, blocks.size() / 2));
    const bool steady = std::abs(change) < 0.01 && Shift(recent) <= 0.02 && !Leans(recent);
    return steady && Margin(take) <= 0.025 ? Verdict::kEnough : Verdict::kMore;
  }
  if (std::abs(change) < 0.05) return Verdict::kEnough;
  if (spent_ < 2) return Verdict::kRetake;
  const double early = Drift(blocks.first(blocks.size() / 2));
  return early / change > 0.1 ? Verdict::kUnsteady : Verdict::kEnough;
}

std::string Judge::Complaint() const {
  const double change = Drift(blocks_);
  return Concat("the rate kept ", change > 0 ? "falling" : "rising", ", by ",
                std::llround(100 * std::abs(std::exp(-change) - 1)), " % within ",
                std::llround(Total(blocks_).seconds),
                " s; look for work that changes as training goes on, a leak or throttling, or time "
                "whole --epochs");
}

}  // namespace trainbench::worker
