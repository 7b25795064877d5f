#include "common/catalog/fields.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "common/base/ranges.h"
#include "common/base/text.h"

namespace trainbench::catalog {
namespace {

constexpr size_t kMaxValueBytes = 200;
constexpr int64_t kMaxInteger = 1 << 24;

const std::string& Lookup(const Yaml& value, std::string_view name, const Variables& variables) {
  const auto found = variables.find(std::string(name));
  if (found != variables.end()) return found->second;
  throw value.Problem(UnknownNameError("variable", name, KeysOf(variables)).what());
}

// Returns where the first operand ends. The signs in "1e-5" and within sqrt() belong to it.
size_t OperandEnd(std::string_view text) {
  const size_t start = std::min(text.find_first_not_of(' '), text.size());
  if (text.substr(start).starts_with("sqrt(")) return text.find_first_of("+-*/", text.find(')'));
  const size_t end = text.find_first_of("+-*/");
  const bool exponent =
      end != std::string_view::npos && end > start && text[start] != '$' && text[end - 1] == 'e';
  return exponent ? text.find_first_of("+-*/", end + 1) : end;
}

// Evaluates a sum of products, without brackets other than those of sqrt().
std::string Arithmetic(const Yaml& value, std::string_view rest, const Variables& variables) {
  double sum = 0, product = 1;
  for (char before = '*';;) {
    const size_t end = OperandEnd(rest);
    const std::string_view word = Trim(rest.substr(0, end));
    const bool root = word.starts_with("sqrt(") && word.ends_with(')');
    auto number = root ? ParseFinite(Arithmetic(value, word.substr(5, word.size() - 6), variables))
                  : word.starts_with('$') ? ParseFinite(Lookup(value, word.substr(1), variables))
                                          : ParseFinite(word);
    if (root && number) number = std::sqrt(*number);
    if (!number) {
      throw value.Problem("cannot work out '" + value.Text() + "'",
                          "write numbers and $variables with + - * / between them");
    }
    if (before == '+' || before == '-') {
      sum += product;
      product = before == '-' ? -1 : 1;
    }
    product = before == '/' ? product / *number : product * *number;
    if (end == std::string_view::npos) break;
    before = rest[end];
    rest.remove_prefix(end + 1);
  }
  return Concat(std::setprecision(15), sum + product);
}

InputError BadValue(const Yaml& value, const Variables& variables, const std::string& wanted) {
  const std::string text = Evaluate(value, variables);
  const bool computed = text != Lowercase(Trim(value.Text()));
  return value.Problem(Concat("'", value.Key(), "' must be ", wanted, ", not '", text, "'",
                              computed ? " (" + value.Text() + ")" : ""));
}

int64_t WholeNumber(const Yaml& value, const Variables& variables, int64_t least) {
  const auto number = ParseFinite(Evaluate(value, variables));
  const std::string wanted = RangeViolation(number, least);
  if (!wanted.empty()) throw BadValue(value, variables, wanted);
  return static_cast<int64_t>(*number);
}

}  // namespace

std::optional<double> ParseFinite(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto number = ParseNumber<double>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

std::string Evaluate(const Yaml& value, const Variables& variables) {
  if (value.Text().size() > kMaxValueBytes) {
    throw value.Problem(Concat("a value is longer than ", kMaxValueBytes, " characters"));
  }
  std::string text = Lowercase(Trim(value.Text()));
  const bool computed =
      text.find_first_of("$*") != std::string::npos || text.find("sqrt(") != std::string::npos;
  if (!computed) return text;
  if (text.starts_with('$') && text.find_first_of("+-*/") == std::string::npos) {
    return Lookup(value, text.substr(1), variables);
  }
  return Arithmetic(value, text, variables);
}

std::vector<int64_t> ReadShape(const Yaml& value, const Variables& variables, int64_t least) {
  if (value.IsScalar()) return {WholeNumber(value, variables, least)};
  std::vector<int64_t> shape;
  for (const Yaml& size : value.Items()) shape.push_back(WholeNumber(size, variables, least));
  if (shape.empty() || shape.size() > 3) {
    throw value.Problem("a shape has one to three sizes", "leave out the batch");
  }
  return shape;
}

std::string RangeViolation(std::optional<double> number, Fields::Range range) {
  if (range == Fields::Range::kPositive && !(number > 0)) return "a number above 0";
  if (range == Fields::Range::kNotNegative && !(number >= 0)) return "a number of at least 0";
  if (range == Fields::Range::kFraction && !(number >= 0 && number < 1)) {
    return "a number of at least 0 and below 1";
  }
  return number ? "" : "a number";
}

std::string RangeViolation(std::optional<double> number, int64_t least) {
  if (number >= least && number <= kMaxInteger && number == std::floor(*number)) return "";
  return Concat("a whole number from ", least, " to ", kMaxInteger);
}

std::string NameOf(const Yaml& named, const Variables& variables) {
  if (named.IsScalar()) return Evaluate(named, variables);
  if (named.IsMap() && named.Entries().size() == 1) return named.Entries().front().Key();
  throw named.Problem("expected one name, or one name with its settings",
                      "write 'name' or 'name: {key: value}', or indent the settings further");
}

Fields::Fields(Yaml value, std::string owner, std::vector<std::string> keys,
               const Variables& variables)
    : value_(std::move(value)),
      owner_(std::move(owner)),
      keys_(std::move(keys)),
      variables_(variables) {
  if (keys_.empty() && !value_.IsNull() && !(value_.IsMap() && value_.Entries().empty())) {
    throw value_.Problem(owner_ + " takes no settings", "write only its name");
  }
  if (value_.IsMap()) value_.AllowOnly(owner_ + " setting", keys_);
}

Fields Fields::OfNamed(const Yaml& named, std::vector<std::string> keys,
                       const Variables& variables) {
  std::string name = NameOf(named, variables);
  Yaml settings = named.IsMap() ? named.Entries().front() : named.Emptied();
  return {std::move(settings), std::move(name), std::move(keys), variables};
}

const Yaml* Fields::Find(const std::string& key) const {
  if (value_.IsMap() || value_.IsNull()) return value_.Find(key);
  return key == keys_.front() ? &value_ : nullptr;
}

const Yaml& Fields::Get(const std::string& key) const {
  if (const Yaml* found = Find(key)) return *found;
  throw value_.Problem(owner_ + " needs '" + key + "'", "add it");
}

std::string Fields::Word(const std::string& key, const std::optional<std::string>& fallback) const {
  return fallback && !Find(key) ? *fallback : Evaluate(Get(key), variables_);
}

int64_t Fields::Integer(const std::string& key, std::optional<int64_t> fallback,
                        int64_t least) const {
  return fallback && !Find(key) ? *fallback : WholeNumber(Get(key), variables_, least);
}

bool Fields::Flag(const std::string& key, bool fallback) const {
  const std::string word = Word(key, fallback ? "true" : "false");
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  throw BadValue(Get(key), variables_, "true or false");
}

double Fields::Number(const std::string& key, Range range, std::optional<double> fallback) const {
  if (fallback && !Find(key)) return *fallback;
  const auto number = ParseFinite(Word(key));
  const std::string wanted = RangeViolation(number, range);
  if (!wanted.empty()) throw BadValue(Get(key), variables_, wanted);
  return *number;
}

size_t Fields::Choice(const std::string& key, const std::vector<std::string>& names) const {
  const std::string word = Word(key, names.front());
  const auto found = std::ranges::find(names, word);
  if (found == names.end()) throw Get(key).Problem(UnknownNameError(key, word, names).what());
  return found - names.begin();
}

}  // namespace trainbench::catalog
