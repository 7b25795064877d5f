#include "agent/data/commands.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <map>

#include "agent/data/json.h"
#include "agent/data/named.h"
#include "common/base/table.h"
#include "common/catalog/targets.h"

namespace trainbench::data {
namespace {

// Shows progress on stderr: on one line of a terminal, which it wipes in the end, or else in lines.
class Console {
 public:
  ~Console() { Wipe(); }

  Progress& Reporter() { return progress_; }

 private:
  void Wipe() {
    if (std::exchange(dirty_, false)) std::cerr << "\r\x1b[K";
  }

  void Show(const std::string& text) {
    Wipe();
    dirty_ = isatty(STDERR_FILENO) != 0 && !Environment("NO_COLOR");
    std::cerr << EscapeForTerminal(text) + (dirty_ ? "" : "\n");
  }

  bool dirty_ = false;
  Progress progress_{[this](const std::string& text) { Show(text); }};
};

Cache CacheOf(const Arguments& arguments) { return Cache(CacheDirectory(arguments.cache)); }

model::Model LowerWorkload(const Arguments& arguments,
                           const std::optional<catalog::DataFacts>& facts = std::nullopt) {
  catalog::Settings settings;
  for (const std::string& setting : arguments.settings) {
    const size_t equals = setting.find('=');
    if (equals == std::string::npos)
      throw InputError("--set " + setting + " has no value", "write KEY=VALUE");
    settings[setting.substr(0, equals)] = setting.substr(equals + 1);
  }
  return catalog::Lower(catalog::FindDescription(arguments.workload), settings, facts);
}

Request RequestOf(const Arguments& arguments) {
  Request request = arguments.request;
  request.recipe.layout = LayoutSpec::Parse(arguments.layout);
  if (arguments.shape != Shape()) request.recipe.shape = arguments.shape;
  request.any_kind = !arguments.events && !request.recipe.shape && arguments.workload.empty();
  if (arguments.workload.empty()) return request;
  const model::Model model = LowerWorkload(arguments);
  if (model::IsTokens(model.data.kind)) {
    request.recipe.length = catalog::WantedLength(model);
  } else if (model.data.kind != model::DataKind::kSparse) {
    const auto [channels, height, width] = catalog::WantedImage(model);
    request.recipe.shape = Shape{channels, height, width};
  }
  return request;
}

bool IsForPeople(TableFormat format) {
  return format == TableFormat::kTable || format == TableFormat::kMarkdown;
}

Table FactsOf(const Prepared& prepared, TableFormat format) {
  constexpr size_t kClassesToRead = 12;
  std::vector<std::string> names = prepared.class_names;
  const bool for_people = IsForPeople(format);
  if (for_people && names.size() > kClassesToRead) {
    names.resize(kClassesToRead);
    names.back() = "...";
  }
  Table facts{.columns = {"data", "location", "layout", "train", "test", "classes"},
              .rows = {{prepared.source, prepared.location, prepared.layout, prepared.train,
                        prepared.test, prepared.Classes()}}};
  const auto add = [&](const char* column, const Cell& cell) {
    facts.columns.emplace_back(column);
    facts.rows[0].push_back(cell);
  };
  if (prepared.features > 0) {
    add("features", prepared.features);
  } else if (prepared.token_bytes > 0) {
    add("length", prepared.length);
    add("train_tokens", prepared.train_split.tokens);
    add("test_tokens", prepared.test_split.tokens);
  } else {
    add("class_names", Join(names, ", "));
    add("shape", prepared.shape.Text());
  }
  const std::vector<double>& means = prepared.channel_means;
  const auto channels = means.size() == 3 ? std::vector{"mean_red", "mean_green", "mean_blue"}
                                          : std::vector{"mean_grey"};
  for (size_t c = 0; c < means.size(); ++c) add(channels.at(c), means[c]);
  add("fingerprint", prepared.fingerprint);
  add("left_out", static_cast<int64_t>(prepared.left_out));
  if (!for_people) add("understanding", prepared.understanding);
  if (!for_people) return facts;

  Table upright{.columns = {"property", "value"}};
  for (const std::string& column : facts.columns) {
    const Cell& cell = facts.At(facts.rows[0], column);
    upright.rows.push_back(
        {column, cell.GetKind() == Cell::Kind::kReal ? FormatNumber(cell.Real()) : TextOf(cell)});
  }
  return upright;
}

void PrepareAndPrint(const Arguments& arguments, bool store) {
  const TableFormat format = ParseTableFormat(arguments.format);
  Request request = RequestOf(arguments);
  request.store = store;
  const Prepared prepared = Prepare(request, CacheOf(arguments), Console().Reporter());
  if (prepared.token_bytes > 0 && !arguments.workload.empty()) {  // It checks the vocabulary.
    LowerWorkload(arguments, {{prepared.source, {prepared.length}, prepared.Classes(), true}});
  }
  if (request.only_check) return;
  for (const std::string& warning : prepared.warnings)
    std::cerr << "warning: " << EscapeForTerminal(warning) << '\n';
  std::cout << Render(FactsOf(prepared, format), format);
  // The sentence would make the table too wide.
  if (IsForPeople(format)) std::cout << '\n' << EscapeForTerminal(prepared.understanding) << '\n';
}

void PrepareForAgent(const Arguments& arguments) {
  const pid_t parent = getppid();
  // Unlike SIGKILL, SIGTERM leaves time to remove the temporary files.
  std::signal(SIGTERM, SIG_DFL);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != parent) raise(SIGTERM);
  Progress progress(
      [](const std::string& text) { std::cout << ProgressEvent(text) << std::flush; });
  try {
    const Cache cache = CacheOf(arguments);
    const Prepared prepared = Prepare(RequestOf(arguments), cache, progress);
    std::cout << PreparedEvent(prepared, cache.FolderOf(prepared)) << std::flush;
  } catch (const std::exception& error) {
    std::cout << FailureEvent(error.what()) << std::flush;
    throw;
  }
}

Cell WhereIs(const datasets::KnownSet& set, const Cache& cache) {
  if (IsDownloaded(set, cache)) return cache.Downloads(set.name).string();
  const fs::path copy = FindLocalCopy(set).location;
  return copy.empty() ? Cell() : copy.string();
}

}  // namespace

void RunFetch(const Arguments& arguments) {
  const TableFormat format = ParseTableFormat(arguments.format);
  const Cache cache = CacheOf(arguments);
  for (const std::string& name : arguments.names) {
    if (!FindKnownSet(name)) throw UnknownNameError("data set", name, datasets::Names());
  }
  Table table{.columns = {"data", "location"}};
  for (const std::string& name : arguments.names) {
    const datasets::KnownSet set = *FindKnownSet(name);
    LocalCopy copy = arguments.force || IsDownloaded(set, cache) ? LocalCopy() : FindLocalCopy(set);
    if (copy.location.empty()) {
      Fetch(set, arguments.request.mirror, copy.rejected, cache, Console().Reporter());
      copy.location = cache.Downloads(name);
    }
    table.rows.push_back({name, copy.location.string()});
  }
  std::cout << Render(table, format);
}

void RunPrepare(const Arguments& arguments) {
  if (arguments.events) return PrepareForAgent(arguments);
  PrepareAndPrint(arguments, true);
}

void RunShow(const Arguments& arguments) { PrepareAndPrint(arguments, false); }

void RunClean(const Arguments& arguments) {
  const TableFormat format = ParseTableFormat(arguments.format);
  const std::string& source = arguments.request.source;
  const uint64_t bytes =
      CacheOf(arguments).Clean(source.empty() ? "" : ResolveSource(source), arguments.downloads);
  std::cout << Render({.columns = {"freed", "freed_bytes"},
                       .rows = {{FormatBytes(bytes), static_cast<int64_t>(bytes)}}},
                      format);
}

void RunList(const Arguments& arguments) {
  const TableFormat format = ParseTableFormat(arguments.format);
  const Cache cache = CacheOf(arguments);
  std::map<std::string, std::vector<std::string>> decoded;
  std::map<std::string, Prepared> others;
  for (const auto& [key, prepared] : cache.Stored()) {
    if (prepared.token_bytes > 0) {  // Each state of its files has left a record.
      decoded[prepared.source] = {"tokens (read in place)"};
    } else {
      decoded[prepared.source].push_back(
          (prepared.features > 0 ? "sparse" : prepared.shape.Text()) + " (" +
          FormatBytes(cache.StoredBytes(prepared).value_or(0)) + ")");
    }
    if (!FindKnownSet(prepared.source)) others[prepared.source] = prepared;
  }
  const auto decoded_as = [&](const std::string& source) {
    return decoded.contains(source) ? Cell(Join(decoded[source], ", ")) : Cell();
  };
  Table table{.columns = {"data", "classes", "train", "test", "download", "decoded", "location",
                          "summary"}};
  for (const std::string& name : datasets::Names()) {
    const datasets::KnownSet set = *FindKnownSet(name);
    uint64_t bytes = 0;
    for (const auto& pin : set.files) bytes += pin.bytes;
    table.rows.push_back({name, set.classes, static_cast<int64_t>(set.train),
                          static_cast<int64_t>(set.test), FormatBytes(bytes), decoded_as(name),
                          WhereIs(set, cache), set.summary});
  }
  for (const auto& [source, prepared] : others) {
    table.rows.push_back({source, prepared.Classes(), prepared.train, prepared.test, Cell(),
                          decoded_as(source), Cell(), prepared.layout});
  }
  std::cout << Render(table, format);
}

}  // namespace trainbench::data
