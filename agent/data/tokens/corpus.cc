#include "agent/data/tokens/corpus.h"

#include <algorithm>

#include "agent/data/selection.h"
#include "common/base/ranges.h"

namespace trainbench::data {
namespace {

using Paths = std::vector<fs::path>;

// Linux allows a process 65,530 mappings, and a framework needs some of them.
constexpr size_t kMostFiles = 30'000;

void RequireUse(const LayoutSpec& spec) {
  const LayoutSpec used{
      .parts = spec.parts, .test = spec.test, .ignored = spec.ignored, .bits = spec.bits};
  if (used.Text() != spec.Text()) {
    throw InputError("only bits, parts, test and ignore of --layout apply to tokens and text",
                     "leave out the other words");
  }
  if (spec.bits % 8 != 0)
    throw InputError(Concat("tokens cannot have ", spec.bits, " bits"), "give 8, 16 or 32");
}

Words NamesOf(const Paths& paths) {
  return Mapped(paths, [](const fs::path& path) { return path.filename().string(); });
}

bool IsNote(const fs::path& path) {
  return IsOneOf(Lowercase(path.stem().native()), {"readme", "license", "licence", "copying"});
}

class Opening {
 public:
  Opening(Folder root, const std::string& source, const Recipe& recipe, Progress& progress)
      : root_(std::move(root)), source_(source), recipe_(recipe), progress_(progress) {}

  Corpus Open() && {
    const Paths paths = List();
    TokenFiles files = OpenTokens(paths);
    const bool text = files.empty();
    if (text) files = OpenTexts(paths);
    std::erase_if(files, [](const TokenFile& file) { return file.tokens == 0; });
    if (files.empty()) throw InputError(source_ + " is empty", kDamageAdvice);
    if (files.size() > kMostFiles) {
      throw InputError(
          Concat(source_, " has ", files.size(), " files, and ", kMostFiles, " can be mapped"),
          "join them into fewer");
    }
    for (const TokenFile& file : files) RequireUsable(file, files[0]);
    Divide(files, text);
    for (const TokenFiles* split : {&corpus_.train, &corpus_.test}) {
      if (!text && !recipe_.layout.parts) RequireShards(*split);
    }
    const Words skipped = RefuseOrWarn(corpus_.left_out, source_, recipe_.skip_bad);
    corpus_.warnings.insert(corpus_.warnings.end(), skipped.begin(), skipped.end());
    return std::move(corpus_);
  }

 private:
  Paths List() {
    for (const std::string& pattern : recipe_.layout.ignored) {
      const size_t count = Prune(root_, pattern);
      if (count == 0) {
        throw InputError(source_ + " has no file or folder called " + pattern,
                         "correct --layout ignore=NAME");
      }
      corpus_.left_out.push_back({count, Counted(count, "file") + " by ignore=" + pattern});
    }
    Paths paths;
    ForEachFile(root_, [&](const Folder& folder, const std::string& name) {
      paths.push_back(folder.path / name);
    });
    return paths;
  }

  // Every run looks at the files, and a few of them are not worth a word.
  void Report(const fs::path& path) {
    if (++looks_ % 100 == 0) progress_.Report([&] { return "looking at " + path.string(); });
  }

  void LeaveOut(const Paths& paths, const std::string& why) {
    if (paths.empty()) return;
    corpus_.left_out.push_back({paths.size(), Concat(Counted(paths.size(), "file"), " ", why, " (",
                                                     Abridged(NamesOf(paths)), ")")});
  }

  // Returns none if the source has only other files.
  TokenFiles OpenTokens(const Paths& paths) {
    const int bits = recipe_.layout.bits;
    Paths tokens, others;
    for (const fs::path& path : paths) {
      Report(path);
      (IsTokenFile(path) ? tokens : others).push_back(path);
    }
    if (tokens.empty() && bits > 0) std::swap(tokens, others);
    if (tokens.empty()) return {};
    for (const fs::path& path : tokens) {
      if (HasIndex(path)) std::erase(others, IndexOf(path));
    }
    LeaveOut(others, "beside the tokens");
    return Mapped(tokens, [&](const fs::path& path) {
      Report(path);
      return OpenTokenFile(path, bits);
    });
  }

  TokenFiles OpenTexts(const Paths& paths) {
    TokenFiles texts;
    std::vector<std::pair<fs::path, NoText>> others;
    Paths notes;
    const bool only_notes = std::ranges::all_of(paths, IsNote);
    for (const fs::path& path : paths) {
      Report(path);
      if (const auto why = WhyNoText(path)) {
        others.emplace_back(path, *why);
      } else if (IsNote(path) && !only_notes) {
        notes.push_back(path);
      } else {
        texts.push_back({path, "text", 1, 0, static_cast<int64_t>(fs::file_size(path))});
      }
    }
    LeaveOut(notes, "about the data");
    if (others.empty()) return texts;
    const auto& [path, why] = others[0];
    if (texts.size() < others.size() && (texts.empty() || !recipe_.skip_bad)) {
      throw InputError(
          path.string() + " is " + why.kind + ", but this workload reads tokens or text",
          why.remedy);
    }
    corpus_.left_out.push_back({others.size(),
                                Concat(Counted(others.size(), "file"), " without text, such as ",
                                       path.string(), ", which is ", why.kind),
                                "convert them to text"});
    return texts;
  }

  static void RequireUsable(const TokenFile& file, const TokenFile& first) {
    if (ValidUtf8(file.path.native()) != file.path.native())
      throw InputError("the path " + file.path.string() + " is not UTF-8", "rename it");
    if (file.token_bytes == first.token_bytes) return;
    throw InputError(
        Concat(first.path.string(), " has ", 8 * first.token_bytes, "-bit tokens, but ",
               file.path.string(), " has ", 8 * file.token_bytes, "-bit tokens"),
        "leave one out with --layout ignore=NAME, or give their size with bits=N");
  }

  Role RoleOfPath(const fs::path& path) const {
    const std::string& test = recipe_.layout.test;
    for (fs::path part = path; part != root_.path && part.has_relative_path();
         part = part.parent_path()) {
      if (!test.empty() && PathEndsLike(part, test)) return Role::kTest;
      if (const Role role = RoleOfFile(part); test.empty() && role != Role::kUnnamed) return role;
    }
    return test.empty() ? Role::kUnnamed : Role::kTrain;
  }

  void Divide(const TokenFiles& files, bool text) {
    std::map<Role, TokenFiles> splits;
    for (const TokenFile& file : files) splits[RoleOfPath(file.path)].push_back(file);
    if (const std::string& test = recipe_.layout.test; !test.empty() && splits.size() == 1) {
      throw InputError(
          Concat("--layout test=", test, " names ", splits.contains(Role::kTest) ? "all" : "none",
                 " of the files of ", source_),
          "correct it");
    }
    const bool held_out = splits.contains(Role::kTest) || splits.contains(Role::kValidation);
    // Among books or source files, "train" and "test" are only words.
    if (!splits.contains(Role::kTrain) || !held_out || (text && splits.contains(Role::kUnnamed))) {
      corpus_.train = files;
      if (splits.contains(Role::kTrain) && held_out) {
        corpus_.warnings.push_back(Concat(
            "all files of ", source_, " are read as one text, since ",
            splits[Role::kUnnamed][0].path.filename().string(),
            " is in no split; to keep their splits, leave it out with --layout ignore=NAME"));
      }
      return;
    }
    corpus_.train = splits[Role::kTrain];
    corpus_.test = splits[splits.contains(Role::kTest) ? Role::kTest : Role::kValidation];
    if (splits.contains(Role::kTest) && splits.contains(Role::kValidation))
      corpus_.left_out.push_back(UnusedValidation(splits[Role::kValidation].size(), "file"));
    if (const TokenFiles& rest = splits[Role::kUnnamed]; !rest.empty()) {
      corpus_.left_out.push_back(
          {rest.size(),
           Concat(Counted(rest.size(), "file"), " in no split, such as ", rest[0].path.string()),
           "put 'train' or 'val' into their names"});
    }
  }

  // Tokens of different tokenizers or data sets must not be joined by accident.
  static void RequireShards(const TokenFiles& split) {
    for (const TokenFile& file : split) {
      if (WithoutDigits(file.path) != WithoutDigits(split[0].path))
        throw SameSplitError(split[0].path, file.path);
    }
  }

  Folder root_;
  const std::string& source_;
  const Recipe& recipe_;
  Progress& progress_;
  Corpus corpus_;
  size_t looks_ = 0;
};

}  // namespace

int64_t CountTokens(const TokenFiles& files) {
  int64_t tokens = 0;
  for (const TokenFile& file : files) tokens += file.tokens;
  return tokens;
}

Corpus OpenCorpus(Folder root, const std::string& source, const Recipe& recipe,
                  Progress& progress) {
  RequireUse(recipe.layout);
  return Opening(std::move(root), source, recipe, progress).Open();
}

}  // namespace trainbench::data
