#pragma once

#include <string>

#include "common/base/error.h"
#include "common/run/vocabulary.h"

namespace trainbench::worker {

using run::Reason;

// Ends a run, with what() as its detail. In comments, "throws kBadData" means such a Failure.
struct Failure : Error {
  Failure(Reason code, const std::string& cause, const std::string& advice, bool is_echo = false)
      : Error(cause, advice), reason(code), echo(is_echo) {}

  Reason reason;
  bool echo;  // The cause lies with another rank.
  bool on_device = false;
};

// Marks a lack of memory as the GPU's, since more memory for the host would not help.
inline Failure OnDevice(Failure failure) {
  failure.on_device = true;
  return failure;
}

}  // namespace trainbench::worker
