#pragma once

#include <string>
#include <utility>

#include "common/base/error.h"

namespace trainbench::worker {

// Ends a run. `reason` is the short code of the protocol's Failure, and what() its detail.
struct Failure : Error {
  Failure(std::string code, const std::string& cause, const std::string& advice,
          bool is_echo = false)
      : Error(cause, advice), reason(std::move(code)), echo(is_echo) {}

  std::string reason;
  bool echo;  // The cause lies with another rank.
};

}  // namespace trainbench::worker
