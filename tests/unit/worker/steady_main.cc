// Applies the worker's rule to traces, for tests/e2e/test_steady.py. A line of input has whether
// the length adapts, its seconds, and then steps and seconds for each block. A line of output has a
// letter for each block, up to the last verdict.
#include <iostream>
#include <sstream>

#include "agent/worker/timing/steady.h"

int main() {
  using namespace trainbench::worker;
  for (std::string line; std::getline(std::cin, line); std::cout << '\n') {
    std::istringstream in(line);
    bool adapts = false;
    double wanted_s = 0, take_s = 0;
    in >> adapts >> wanted_s;
    WarmUp warm_up;
    Block block;
    while (!warm_up.Done() && in >> block.steps >> block.seconds) {
      warm_up.Add(block);
      std::cout << 'w';
    }
    Judge judge(adapts, warm_up.StepSeconds());
    while (in >> block.steps >> block.seconds) {
      take_s += block.seconds;
      const Verdict verdict = judge.Add(block, take_s >= wanted_s);
      std::cout << "mreu"[static_cast<int>(verdict)];
      if (verdict == Verdict::kUnsteady) std::cout << judge.Complaint();
      if (verdict == Verdict::kEnough || verdict == Verdict::kUnsteady) break;
      if (verdict == Verdict::kRetake) judge.Retake(), take_s = 0;
    }
  }
}
