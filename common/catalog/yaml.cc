#include "common/catalog/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <sstream>

#include "common/base/ranges.h"
#include "common/base/text.h"
#include "common/catalog/plain_text.h"

namespace trainbench::catalog {
namespace {

constexpr size_t kMaxKeyBytes = 100;

std::string CheckedText(const std::string& origin, std::string_view bytes) {
  if (bytes.size() > kMaxYamlBytes) {
    throw InputError(Concat(origin, " is larger than ", FormatBytes(kMaxYamlBytes)),
                     "check that it is the YAML file that you meant");
  }
  std::string text = PlainText(bytes);
  if (std::ranges::any_of(text,
                          [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; })) {
    throw InputError(origin + " is not a text file", "save it as plain text in UTF-8");
  }
  return text;
}

InputError ProblemAt(const std::string& origin, int line, const std::string& cause,
                     const std::string& advice) {
  return {ValidUtf8(Concat(origin, ", line ", line, ": ", cause)), advice};
}

// The parser misreads these, or reports them obscurely and lines later.
void RefuseTabsAndFences(const std::string& origin, const std::string& text) {
  if (Trim(text).starts_with('{')) return;  // JSON may be indented with anything.
  for (int number = 1; const std::string& line : Split(text, '\n')) {
    const size_t first = line.find_first_not_of(" \t");
    if (first != std::string::npos && line[first] != '#' && line.find('\t') < first) {
      throw ProblemAt(origin, number, "YAML cannot be indented with tabs", "use spaces");
    }
    if (line.starts_with("```")) {
      throw ProblemAt(origin, number, "``` is Markdown, not YAML", "remove such lines");
    }
    ++number;
  }
}

}  // namespace

// Builds the tree from the parser's events, so that it stops as soon as a limit is passed.
class Yaml::Builder : public YAML::EventHandler {
 public:
  explicit Builder(const std::string& origin)
      : origin_(std::make_shared<const std::string>(origin)) {}

  const std::optional<Yaml>& Root() const { return root_; }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Finish({mark.line + 1, anchor, {}});
  }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& text) override {
    Finish({mark.line + 1, anchor, {Kind::kScalar, ValidUtf8(text), {}, 1 + text.size()}});
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      throw ProblemAt(*origin_, mark.line + 1, "an alias is inside the value that it refers to",
                      "");
    }
    Yaml alias = found->second;
    alias.line_ = mark.line + 1;
    Attach(std::move(alias));
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open({mark.line + 1, anchor, {Kind::kList}});
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open({mark.line + 1, anchor, {Kind::kMap}});
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapEnd() override { Close(); }

 private:
  struct Pending {
    int line;
    YAML::anchor_t anchor;
    Content content;  // A map's children are still keys and values in turn.
  };

  void CheckDepth(size_t depth, int line) const {
    if (depth <= kMaxYamlDepth) return;
    throw ProblemAt(*origin_, line, Concat("values are nested more than ", kMaxYamlDepth, " deep"),
                    "flatten them");
  }

  void Open(Pending pending) {
    CheckDepth(open_.size() + 1, pending.line);
    pending.content.depth = 1;
    open_.push_back(std::move(pending));
  }

  void Close() {
    Pending pending = std::move(open_.back());
    open_.pop_back();
    if (pending.content.kind == Kind::kMap) {
      pending.content.children = PairUp(pending.content.children);
    }
    Finish(std::move(pending));
  }

  void Finish(Pending pending) {
    Yaml value;
    value.origin_ = origin_;
    value.content_ = std::make_shared<const Content>(std::move(pending.content));
    value.line_ = pending.line;
    if (pending.anchor != YAML::NullAnchor) anchors_[pending.anchor] = value;
    Attach(std::move(value));
  }

  void Attach(Yaml value) {
    if (open_.empty()) {
      if (value.IsNull()) return;
      if (root_) throw value.Problem("a second document begins", "keep one in each file");
      root_ = std::move(value);
      return;
    }
    Content& parent = open_.back().content;
    CheckDepth(open_.size() + value.content_->depth, value.line_);
    parent.depth = std::max(parent.depth, value.content_->depth + 1);
    parent.size += value.content_->size;
    if (parent.size > 4 * kMaxYamlBytes) {
      throw value.Problem("aliases expand to more than " + FormatBytes(4 * kMaxYamlBytes),
                          "use fewer");
    }
    if (parent.kind == Kind::kList && open_.size() > 1) {
      const Content& outer = open_[open_.size() - 2].content;
      if (outer.kind == Kind::kMap && outer.children.size() % 2 == 1) {
        value.key_ = Lowercase(outer.children.back().content_->text.substr(0, kMaxKeyBytes));
      }
    }
    parent.children.push_back(std::move(value));
  }

  static std::vector<Yaml> PairUp(const std::vector<Yaml>& keys_and_values) {
    std::vector<Yaml> entries, merged;
    std::set<std::string> seen;
    for (size_t i = 0; i + 1 < keys_and_values.size(); i += 2) {
      const Yaml& key = keys_and_values[i];
      Yaml value = keys_and_values[i + 1];
      if (!key.IsScalar() || key.Text().size() > kMaxKeyBytes) {
        throw key.Problem("a key must be a name", "write 'name: value'");
      }
      value.key_ = Lowercase(Trim(key.Text()));
      value.line_ = key.line_;
      if (!seen.insert(value.key_).second) {
        throw key.Problem("'" + value.key_ + "' is given twice", "remove one");
      }
      if (value.key_ != "<<") {
        entries.push_back(std::move(value));
        continue;
      }
      for (const Yaml& map : value.IsList() ? value.Items() : std::vector{value}) {
        merged.insert(merged.end(), map.Entries().begin(), map.Entries().end());
      }
    }
    for (const Yaml& entry : merged) {
      if (seen.insert(entry.key_).second) entries.push_back(entry);
    }
    return entries;
  }

  std::shared_ptr<const std::string> origin_;
  std::vector<Pending> open_;
  std::map<YAML::anchor_t, Yaml> anchors_;
  std::optional<Yaml> root_;
};

std::string ReadYamlFile(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes(kMaxYamlBytes + 1, '\0');
  if (file) file.read(bytes.data(), std::ssize(bytes));
  if (!file.is_open() || file.bad()) {
    throw InputError(SystemError("read " + path.string()).what(), "check the path");
  }
  bytes.resize(file.gcount());
  return CheckedText(path.string(), bytes);
}

Yaml Yaml::Parse(const std::string& origin, std::string_view text) {
  const std::string checked = CheckedText(origin, text);
  RefuseTabsAndFences(origin, checked);
  std::istringstream stream(checked);
  Builder builder(origin);
  try {
    // Empty documents are harmless, but on a stray comma the parser yields them for ever.
    YAML::Parser parser(stream);
    for (int documents = 1; parser.HandleNextDocument(builder); ++documents) {
      if (documents == 8) throw InputError(origin + " is not valid YAML", "look for a stray comma");
    }
  } catch (const YAML::Exception& error) {
    throw ProblemAt(origin, std::max(error.mark.line + 1, 1), "not valid YAML: " + error.msg,
                    "check the indentation, brackets and quotes up to there");
  }
  if (!builder.Root()) throw InputError(origin + " is empty", "check that it was saved");
  return *builder.Root();
}

const std::string& Yaml::Text() const {
  if (!IsScalar()) throw WrongKind("a single value");
  return content_->text;
}

const std::vector<Yaml>& Yaml::Items() const {
  if (!IsList() && !IsNull()) throw WrongKind("a list");
  return content_->children;
}

const std::vector<Yaml>& Yaml::Entries() const {
  if (!IsMap() && !IsNull()) throw WrongKind("'key: value' pairs");
  return content_->children;
}

std::vector<std::string> Yaml::Keys() const { return Mapped(Entries(), &Yaml::key_); }

const Yaml* Yaml::Find(std::string_view key) const {
  const auto found = std::ranges::find(Entries(), key, &Yaml::key_);
  return found == Entries().end() ? nullptr : &*found;
}

void Yaml::AllowOnly(std::string_view kind, const std::vector<std::string>& keys) const {
  for (const Yaml& entry : Entries()) {
    if (std::ranges::find(keys, entry.key_) == keys.end()) {
      throw entry.Problem(UnknownNameError(kind, entry.key_, keys).what());
    }
  }
}

Yaml Yaml::Emptied() const {
  Yaml empty = *this;
  empty.content_ = std::make_shared<const Content>();
  return empty;
}

InputError Yaml::Problem(const std::string& cause, const std::string& advice) const {
  return ProblemAt(*origin_, line_, cause, advice);
}

InputError Yaml::WrongKind(std::string_view wanted) const {
  const std::string found = IsNull()   ? "nothing"
                            : IsList() ? "a list"
                            : IsMap()  ? "'key: value' pairs"
                                       : "'" + content_->text.substr(0, 60) + "'";
  return Problem(Concat("expected ", wanted, key_.empty() ? "" : " for '" + key_ + "'",
                        ", but found ", found));
}

}  // namespace trainbench::catalog
