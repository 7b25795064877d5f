#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace trainbench {

// A failure that the user can act on. what() is "cause; advice".
class Error : public std::runtime_error {
 public:
  Error(const std::string& cause, const std::string& advice)
      : std::runtime_error(advice.empty() ? cause : cause + "; " + advice) {}
};

// Bad usage or input. Programs exit with 2 on it, and with 1 on any other failure.
class InputError : public Error {
 public:
  using Error::Error;
};

// Says "unknown KIND 'name'", with the nearest of `known`, or else all of them.
InputError UnknownNameError(std::string_view kind, std::string_view name,
                            const std::vector<std::string>& known);

// Says "cannot ACTION: <the text of errno>".
Error SystemError(const std::string& action, const std::string& advice = "");

}  // namespace trainbench
