#include "common/base/error.h"

#include <cerrno>
#include <system_error>

#include "common/base/text.h"

namespace trainbench {

InputError UnknownNameError(std::string_view kind, std::string_view name,
                            const std::vector<std::string>& known) {
  const std::string cause = Concat("unknown ", kind, " '", name, "'");
  if (const auto nearest = Nearest(name, known)) return {cause, "did you mean '" + *nearest + "'?"};
  return {cause,
          known.empty() ? "there is none to choose from" : "use one of " + Join(known, ", ")};
}

Error SystemError(const std::string& action, const std::string& advice) {
  const int code = errno;
  return {"cannot " + action + ": " + std::generic_category().message(code), advice};
}

}  // namespace trainbench
