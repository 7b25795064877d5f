#pragma once

#include "agent/daemon/rank.h"

namespace trainbench::agent {

v1::Peak NotMeasured(const std::string& why);

// Finds the peak FLOP/s of a GPU, or of some CPUs, in one type. Unless the home remembers it, a
// worker measures it, whose events belong to no run. It must live until it is no longer Busy().
class PeakProbe {
 public:
  // `ended` is called only if it was ever busy, and never from this constructor.
  PeakProbe(const Context& context, run::Device device, telemetry::Placement place,
            const std::string& type, std::function<void()> ended);

  bool Busy() const { return busy_; }
  const v1::Peak& Result() const { return result_; }
  void Stop(const std::string& why);

 private:
  void OnEvent(const v1::RunEvent& event);
  bool Recall();
  void Remember(bool disturbed) const;

  const Context& context_;
  std::filesystem::path file_;
  v1::Peak result_;
  double rate_ = 0;
  bool busy_ = false;
  std::unique_ptr<Rank> worker_;
};

}  // namespace trainbench::agent
