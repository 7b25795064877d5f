#pragma once

#include <string>

#include "common/base/error.h"

namespace trainbench {

// The message of the InputError that `action` throws, or "accepted".
template <typename Action>
std::string Refusal(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

}  // namespace trainbench
