#include "common/base/quantities.h"

#include <cmath>
#include <map>

#include "common/base/error.h"
#include "common/base/text.h"

namespace trainbench {
namespace {

// Returns the number times the size of its unit, which is negative if either is wrong.
double Scaled(const std::string& text, const std::map<std::string, double>& units) {
  const size_t end = text.find_last_of("0123456789.") + 1;
  const auto number = ParseNumber<double>(Trim(text.substr(0, end)));
  const auto unit = units.find(Lowercase(Trim(text.substr(end))));
  return number && unit != units.end() && std::isfinite(*number * unit->second)
             ? *number * unit->second
             : -1;
}

InputError Refusal(const std::string& what, const std::string& text, const std::string& wanted) {
  return {what + " cannot be '" + text + "'", "give " + wanted};
}

}  // namespace

uint32_t ParseCount(const std::string& what, const std::string& text, uint32_t least,
                    const std::string& other) {
  const auto count = ParseNumber<uint32_t>(text);
  if (count >= least) return *count;
  throw Refusal(what, text,
                Concat("a whole number from ", least, other.empty() ? "" : ", or ", other));
}

double ParseAmount(const std::string& what, const std::string& text) {
  const double amount =
      Scaled(text, {{"", 1}, {"k", 1e3}, {"m", 1e6}, {"g", 1e9}, {"b", 1e9}, {"t", 1e12}});
  if (amount <= 0 || amount > 1e18)
    throw Refusal(what, text, "a number above 0, such as 90, 1.5M, 15B or 2.6T");
  return amount;
}

double ParseSeconds(const std::string& what, const std::string& text) {
  const double seconds =
      Scaled(text, {{"", 1}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}});
  if (seconds <= 0) throw Refusal(what, text, "a time such as 90s, 5m, 12h or 2d");
  return seconds;
}

double ParseShare(const std::string& what, const std::string& text) {
  const double share = Scaled(text, {{"%", 0.01}});
  if (share < 0 || share >= 1) throw Refusal(what, text, "a percentage below 100, such as 5%");
  return share;
}

double ParseAccuracy(const std::string& what, const std::string& text) {
  // Moving the point gives just the number that the fraction would, which dividing may not.
  const auto accuracy = ParseNumber<double>(
      text.ends_with('%') ? Concat(Trim(text.substr(0, text.size() - 1)), "e-2") : text);
  if (accuracy > 0 && accuracy <= 1) return *accuracy;
  throw Refusal(what, text, "a fraction or a percentage, such as 0.88 or 88%");
}

}  // namespace trainbench
