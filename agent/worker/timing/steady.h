// When warm-up ends, and when the measured part is steady and long enough. It reads no clock.
// docs/measuring.md states the rule, and the Python package has the same in _timing/steady.py.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace trainbench::worker {

inline constexpr double kWarmUpBlockSeconds = 0.05;
inline constexpr double kWindowSeconds = 0.2;

// Consecutive steps.
struct Block {
  int64_t steps = 0;
  double seconds = 0;
};

// Lasts until the steps stop getting faster.
class WarmUp {
 public:
  explicit WarmUp(double block_s = kWarmUpBlockSeconds) : block_s_(block_s) {}

  void Add(Block block);
  bool Done() const { return done_; }
  double StepSeconds() const { return step_s_; }

 private:
  double block_s_;
  bool done_ = false;
  int64_t steps_ = 0;
  double step_s_ = 0;
  std::vector<double> paces_;
  Block open_;
  double seconds_ = 0;
  double spent_ = 0;
};

enum class Verdict : uint8_t { kMore, kRetake, kEnough, kUnsteady };

// Follows the measured part, through all its takes.
class Judge {
 public:
  Judge(bool adapts, double step_s) : adapts_(adapts), step_s_(step_s) {}

  // `reached` says that the take has the length that was asked for. The caller answers kRetake by
  // calling Retake().
  Verdict Add(Block block, bool reached);
  void Retake();
  // Explains kUnsteady.
  std::string Complaint() const;

 private:
  Verdict Decide(bool reached) const;

  bool adapts_;
  double step_s_;
  double spent_ = 0;  // This is how much of the bound has passed.
  std::vector<Block> blocks_;
  // The present take began at this block, when so much was spent.
  size_t first_ = 0;
  double spent_before_ = 0;
  bool may_stall_ = true;
};

}  // namespace trainbench::worker
