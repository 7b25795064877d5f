#include "common/catalog/hugging_face/keys.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/catalog/plain_text.h"

namespace trainbench::catalog {
namespace {

using Json = nlohmann::json;

// People who edit a config by hand may quote a number.
std::optional<double> NumberIn(const Json& value) {
  if (value.is_string()) return ParseFinite(Trim(value.get_ref<const std::string&>()));
  return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
}

}  // namespace

ConfigKeys::ConfigKeys(std::string origin, std::string path, Json object)
    : origin_(std::move(origin)), path_(std::move(path)), object_(std::move(object)) {}

ConfigKeys ConfigKeys::Parse(const std::string& origin, std::string_view text) {
  const std::string advice = "give the config.json that transformers saved with the model";
  const auto check_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (std::cmp_less_equal(depth, kMaxYamlDepth)) return true;
    throw InputError(Concat(origin, " is nested more than ", kMaxYamlDepth, " deep"), advice);
  };
  Json root;
  try {
    root = Json::parse(PlainText(text), check_depth, /*allow_exceptions=*/true,
                       /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    const std::string cause = ValidUtf8(what.substr(what.find(' ') + 1, 200));
    throw InputError(origin + " is not valid JSON: " + cause, "correct that, or " + advice);
  }
  if (!root.is_object()) throw InputError(origin + " holds no JSON object", advice);
  return {origin, "", std::move(root)};
}

int64_t ConfigKeys::Integer(const std::string& key, std::optional<int64_t> fallback,
                            int64_t least) const {
  if (fallback && !IsGiven(key)) return *fallback;
  const std::optional<double> number = NumberIn(Get(key));
  const std::string wanted = RangeViolation(number, least);
  if (!wanted.empty()) throw WrongType(key, wanted);
  return static_cast<int64_t>(*number);
}

double ConfigKeys::Number(const std::string& key, Fields::Range range,
                          std::optional<double> fallback) const {
  if (fallback && !IsGiven(key)) return *fallback;
  const std::optional<double> number = NumberIn(Get(key));
  const std::string wanted = RangeViolation(number, range);
  if (!wanted.empty()) throw WrongType(key, wanted);
  return *number;
}

std::string ConfigKeys::Text(const std::string& key,
                             const std::optional<std::string>& fallback) const {
  if (fallback && !IsGiven(key)) return *fallback;
  if (!Get(key).is_string()) throw WrongType(key, "a name in quotes");
  return Lowercase(Trim(Get(key).get_ref<const std::string&>()));
}

bool ConfigKeys::Flag(const std::string& key, bool fallback) const {
  if (!Contains(key)) return fallback;
  // A quoted "false" is refused, since Python would take it for true.
  const Json& value = object_[key];
  if (value == true || value == 1) return true;
  if (value == false || value == 0 || value.is_null()) return false;
  throw WrongType(key, "true or false, without quotes");
}

Words ConfigKeys::Texts(const std::string& key) const {
  if (!IsGiven(key)) return {};
  const Json& list = Get(key);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string)))
    throw WrongType(key, "a list of names");
  return list.get<Words>();
}

std::vector<double> ConfigKeys::PositiveNumbers(const std::string& key) const {
  std::vector<double> numbers;
  for (const Json& item : Get(key)) {
    if (!Get(key).is_array() || !(NumberIn(item) > 0))
      throw WrongType(key, "a list of numbers above 0");
    numbers.push_back(*NumberIn(item));
  }
  return numbers;
}

ConfigKeys ConfigKeys::Object(const std::string& key) const {
  if (Has(key) && !Get(key).is_object()) throw WrongType(key, "an object or null");
  return {origin_, path_ + key + ".", Has(key) ? Get(key) : Json::object()};
}

InputError ConfigKeys::Problem(const std::string& key, const std::string& cause,
                               const std::string& advice) const {
  return {Concat(origin_, ": '", path_, key, "' ", cause), advice};
}

InputError ConfigKeys::Refusal(const std::string& key, const std::string& reason,
                               const std::string& advice) const {
  constexpr size_t kLongest = 60;
  std::string value = Get(key).dump(-1, ' ', /*ensure_ascii=*/true);
  if (value.size() > kLongest) value = value.substr(0, kLongest) + "...";
  return Problem(key, Concat("is ", value, ", but ", reason), advice);
}

const Json& ConfigKeys::Get(const std::string& key) const {
  if (!IsGiven(key)) throw Problem(key, "is missing", "add it");
  return object_[key];
}

InputError ConfigKeys::WrongType(const std::string& key, const std::string& wanted) const {
  return Refusal(key, "must be " + wanted, "correct it");
}

}  // namespace trainbench::catalog
