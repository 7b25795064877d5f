#include "common/protocol/secrets.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <functional>

#include "common/base/error.h"
#include "common/base/text.h"

namespace trainbench {
namespace {

constexpr std::string_view kMask = "***";

// Takes a secret's name and what stands in its place, and returns what should.
using Change = std::function<std::string(const std::string& name, const std::string& value)>;

bool IsNumber(std::string_view text) { return std::ranges::all_of(text, absl::ascii_isdigit); }

bool IsMask(std::string_view text) {
  return text.starts_with(kMask) && IsNumber(text.substr(kMask.size()));
}

// Words end at punctuation, or as in camelCase.
bool IsSecretName(std::string_view name) {
  Words words(1);
  for (size_t i = 0; i < name.size(); ++i) {
    const bool is_letter = absl::ascii_isalnum(name[i]);
    const bool begins = i > 0 && absl::ascii_isupper(name[i]) && absl::ascii_islower(name[i - 1]);
    if ((begins || !is_letter) && !words.back().empty()) words.emplace_back();
    if (is_letter) words.back() += absl::ascii_tolower(name[i]);
  }
  const std::string& last = words.back();
  const std::string two = words.size() > 1 ? words.end()[-2] + last : "";
  // As in --experts-per-token, which is part of the work.
  if (two == "pertoken") return false;
  const Words endings = {"token",     "secret",    "password",  "passwd",     "apikey",
                         "accesskey", "secretkey", "authtoken", "accesstoken"};
  return std::ranges::count(endings, last) + std::ranges::count(endings, two) > 0;
}

// No URL parser will do: these stand within other text, and people do not escape their passwords.
void ChangePasswords(std::string& text, const Change& change) {
  constexpr const char* kSpaces = " \t\r\n";
  for (size_t at = text.find(":/"); at != std::string::npos; at = text.find(":/", at + 1)) {
    const size_t user = text.find_first_not_of('/', at + 1);
    const size_t colon = text.find_first_of(":/ \t\r\n[", user);
    if (colon == std::string::npos || text[colon] != ':') continue;
    const std::string_view rest =
        std::string_view(text).substr(colon + 1, text.find_first_of(kSpaces, colon) - colon - 1);
    const size_t first_at = rest.find('@'), slash = rest.find('/');
    const bool is_port = slash < first_at && IsNumber(rest.substr(0, slash));
    if (first_at == std::string::npos || is_port) continue;
    const size_t host_end = rest.find_first_of("/,", first_at), size = rest.rfind('@', host_end);
    if (size == 0) continue;
    const std::string name =
        text.substr(user, colon - user) + std::string(rest.substr(size, host_end - size));
    text.replace(colon + 1, size, change(name, std::string(rest.substr(0, size))));
    at = colon;
  }
}

// Returns the --set keys whose values are secrets or become part of one, in lower case.
std::set<std::string> ChangeArguments(v1::ScriptWork& script, const Change& change) {
  std::set<std::string> keys;
  const Change unless_placeholder = [&](const std::string& name, const std::string& value) {
    const Words placeholders = PlaceholdersIn(value);
    for (const std::string& key : placeholders) keys.insert(Lowercase(key));
    return placeholders.empty() && !value.empty() ? change(name, value) : value;
  };
  const auto bare = [](const std::string& name) {
    return name.substr(std::min(name.size(), name.find_first_not_of("-+")));
  };
  std::string option;  // The word before, if this one is its value.
  for (std::string& word : *script.mutable_arguments()) {
    for (const std::string& key : PlaceholdersIn(word)) {
      if (IsSecretName(key)) keys.insert(Lowercase(key));  // Only here it still has its capitals.
    }
    if (const std::string name = std::exchange(option, "");
        !name.empty() && !word.starts_with("--")) {
      word = unless_placeholder(name, word);
      continue;
    }
    // As in --token=X, hub.token=X and --env=HF_TOKEN=X.
    size_t start = 0, equals = word.find('=');
    while (equals != std::string::npos && !IsSecretName(word.substr(start, equals - start))) {
      equals = word.find('=', start = equals + 1);
    }
    std::string rest;
    if (equals != std::string::npos) {
      rest = unless_placeholder(bare(word.substr(start, equals - start)), word.substr(equals + 1));
      word.resize(equals + 1);
    } else if (start == 0 && word.starts_with('-') && IsSecretName(word)) {
      option = bare(word);
    }
    ChangePasswords(word, unless_placeholder);
    word += rest;
  }
  return keys;
}

void ChangeSetting(const std::string& key, std::string& value, bool is_secret,
                   const Change& change) {
  if (!is_secret) return ChangePasswords(value, change);
  if (!value.empty()) value = change(key, value);
}

// Applies the change to each text that a run needs.
void ChangeNeeded(v1::RunSpec& spec, const Change& change) {
  if (spec.model().has_data())
    ChangePasswords(*spec.mutable_model()->mutable_data()->mutable_mirror(), change);
  if (!spec.has_script()) return;
  const std::set<std::string> keys = ChangeArguments(*spec.mutable_script(), change);
  for (auto& [key, value] : *spec.mutable_settings()) {
    const std::string name = Lowercase(key);  // As the request has it.
    ChangeSetting(name, value, keys.contains(name) || IsSecretName(name), change);
  }
}

void ChangeNeeded(v1::CampaignRequest& request, const Change& change) {
  std::set<std::string> keys;
  // In order, so that the same request always gets the same masks.
  std::map<std::string, v1::ScriptWork*> scripts;
  for (auto& [name, script] : *request.mutable_scripts()) scripts[name] = &script;
  for (const auto& [name, script] : scripts) keys.merge(ChangeArguments(*script, change));
  for (v1::Sweep& sweep : *request.mutable_sweeps()) {
    ChangePasswords(*sweep.mutable_mirror(), change);
    const bool has_script = std::ranges::any_of(
        sweep.workloads(), [&](const std::string& name) { return scripts.contains(name); });
    for (auto& [key, list] : *sweep.mutable_settings()) {
      for (std::string& value : *list.mutable_values()) {
        if (has_script) ChangeSetting(key, value, keys.contains(key) || IsSecretName(key), change);
      }
    }
  }
}

std::string WithoutPasswords(std::string text) {
  ChangePasswords(text, [](const std::string&, const std::string& value) {
    return IsMask(value) || !PlaceholdersIn(value).empty() ? value : std::string(kMask);
  });
  return text;
}

// Masks the passwords in any other text, which no run needs.
void DropPasswords(google::protobuf::Message& message) {
  using google::protobuf::FieldDescriptor;
  const auto& access = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool is_text = field->cpp_type() == FieldDescriptor::CPPTYPE_STRING;
    if (!is_text && field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
    if (!field->is_repeated()) {
      is_text
          ? access.SetString(&message, field, WithoutPasswords(access.GetString(message, field)))
          : DropPasswords(*access.MutableMessage(&message, field));
      continue;
    }
    for (int i = 0; i < access.FieldSize(message, field); ++i) {
      is_text
          ? access.SetRepeatedString(&message, field, i,
                                     WithoutPasswords(access.GetRepeatedString(message, field, i)))
          : DropPasswords(*access.MutableRepeatedMessage(&message, field, i));
    }
  }
}

// A secret may appear plain, or as Python's repr or JSON escape it, and line by line.
void AddForms(const std::string& value, std::set<std::string>& forms) {
  for (const std::string& line : Split(value, '\n')) {
    if (line.empty()) continue;
    const std::string escaped = absl::StrReplaceAll(line, {{"\\", "\\\\"}});
    forms.insert({line, escaped, absl::StrReplaceAll(escaped, {{"'", "\\'"}}),
                  absl::StrReplaceAll(escaped, {{"\"", "\\\""}})});
  }
}

// Returns how much of `text` from `at` on is the secret. A line may be cut within it, so its start
// counts too. A short one counts only as a whole word, or it would garble much else.
size_t Match(const std::string& text, size_t at, const std::string& form) {
  constexpr size_t kLong = 8, kShort = 4;
  const size_t size =
      std::ranges::mismatch(form, std::string_view(text).substr(at)).in1 - form.begin();
  if (size < std::min(kLong, form.size())) return 0;
  const bool within_word =
      (at > 0 && absl::ascii_isalnum(text[at - 1])) || absl::ascii_isalnum(text[at + size]);
  return size < kShort && within_word ? 0 : size;
}

}  // namespace

Words PlaceholdersIn(const std::string& text) {
  Words names;
  const auto begins = [](char c) { return absl::ascii_isalpha(c) || c == '_'; };
  const auto goes_on = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '-';
  };
  const Words parts = Split(text, '{');
  for (size_t i = 1; i < parts.size(); ++i) {
    const std::string& part = parts[i];
    const auto end = std::ranges::find_if_not(part, goes_on);
    if (!parts[i - 1].ends_with('$') && end != part.end() && *end == '}' && begins(part[0]))
      names.emplace_back(part.begin(), end);
  }
  return names;
}

std::string Secrets::Mask(const std::string& name, const std::string& value) {
  if (IsMask(value)) return value;
  for (int number = 1;; ++number) {
    std::string mask = number == 1 ? std::string(kMask) : Concat(kMask, number);
    if (values_.try_emplace(name + ' ' + mask, value).first->second == value) return mask;
  }
}

// A script's name has its arguments if they set it apart from another.
std::string Secrets::ConcealName(std::string workload) const {
  const size_t space = workload.find(' ');
  if (space == std::string::npos) return workload;
  std::vector<std::pair<std::string, std::string>> masks;
  for (const auto& [key, value] : values_) {
    for (const char before : {' ', '=', ':'})
      masks.emplace_back(before + value, before + Split(key, ' ').back());
  }
  return workload.substr(0, space) + absl::StrReplaceAll(workload.substr(space), masks);
}

void Secrets::Conceal(v1::CampaignRequest& request) {
  const size_t before = values_.size();
  ChangeNeeded(request, std::bind_front(&Secrets::Mask, this));
  if (values_.size() > before) {
    const auto scripts = std::exchange(*request.mutable_scripts(), {});
    for (const auto& [name, script] : scripts)
      (*request.mutable_scripts())[ConcealName(name)] = script;
    for (v1::Sweep& sweep : *request.mutable_sweeps()) {
      for (std::string& name : *sweep.mutable_workloads()) {
        if (scripts.contains(name)) name = ConcealName(name);
      }
    }
  }
  DropPasswords(request);
}

void Secrets::Conceal(v1::RunSpec& spec) {
  ChangeNeeded(spec, std::bind_front(&Secrets::Mask, this));
  if (spec.has_script()) spec.set_workload(ConcealName(spec.workload()));
  DropPasswords(spec);
}

v1::RunSpec Secrets::Revealed(v1::RunSpec spec) const {
  ChangeNeeded(spec, [this](const std::string& name, const std::string& mask) {
    if (!IsMask(mask)) return mask;
    const auto found = values_.find(name + ' ' + mask);
    if (found != values_.end()) return found->second;
    throw Error("the secret for " + name + " is no longer in the home", "submit it again");
  });
  return spec;
}

std::set<std::string> Secrets::Lacking(v1::CampaignRequest request) const {
  std::set<std::string> names;
  ChangeNeeded(request, [&](const std::string& name, const std::string& mask) {
    if (IsMask(mask) && !values_.contains(name + ' ' + mask)) names.insert(name + ' ' + mask);
    return mask;
  });
  return names;
}

std::string Secrets::Scrub(std::string text) const {
  std::set<std::string> forms;
  for (const auto& [key, value] : values_) AddForms(value, forms);
  for (size_t at = 0; at < text.size() && !forms.empty(); ++at) {
    size_t size = 0;
    for (const std::string& form : forms) size = std::max(size, Match(text, at, form));
    if (size == 0) continue;
    text.replace(at, size, kMask);
    at += kMask.size() - 1;
  }
  return ValidUtf8(WithoutPasswords(std::move(text)));
}

void ConcealSecrets(v1::CampaignRequest& request) {
  Secrets secrets(request.secrets());
  request.clear_secrets();
  secrets.Conceal(request);
  request.mutable_secrets()->insert(secrets.All().begin(), secrets.All().end());
}

bool HoldsSecret(const std::string& text) {
  const Words parts = Split(text, '=');
  return WithoutPasswords(text) != text ||
         std::any_of(parts.begin(), parts.end() - 1, IsSecretName);
}

}  // namespace trainbench
