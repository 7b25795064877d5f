#include "agent/worker/storage/measure.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <future>
#include <nlohmann/json.hpp>

#include "agent/worker/storage/contents.h"
#include "common/base/text.h"

namespace trainbench::worker::storage {
namespace {

// A rank's part is a whole number of samples.
constexpr int64_t kSampleBytes = 1'000'000;
constexpr int64_t kWarmUpBytes = 16 * kSampleBytes;
// Small files stay open until they are read, and a process may often have only 1,024.
constexpr int64_t kSmallBytes = 64 << 10, kFewestSmallFiles = 8, kMostSmallFiles = 500;
// They are written for this share of the time that the checkpoints took.
constexpr double kSmallShare = 0.1;
// This leaves room for metadata and for others' files.
constexpr double kSpaceMargin = 1.1;

// What all ranks did in the parts of one kind.
struct Total {
  double amount = 0;
  double seconds = 0;  // Each part counts as long as its slowest rank took.
  double own_s = 0;
  // It is the least share of a rank's reads that the kernel fetched from storage.
  double fetched = 1;
};

class Loop {
 public:
  Loop(const Bench& bench, const Spec& spec, const Work& work)
      : bench_(bench),
        spec_(spec),
        part_(kSampleBytes *
              std::max(1LL, std::llround(1.0 * work.bytes / spec.world / kSampleBytes))),
        folder_(work.path),
        contents_(folder_) {}

  Finished Run(Started started) {
    RequireSpace();
    Finished result;
    const double start = bench_.now();
    bench_.events.Phase("warmup");
    Total unused;
    Checkpoint(std::min(part_, kWarmUpBytes), unused, unused);
    result.warmup_s = bench_.now() - start;

    started.planned_steps = spec_.length.steps;
    started.environment["file_system"] = folder_.System().name;
    bench_.events.Send(started);
    bench_.events.Phase("measure");
    const double first = bench_.now();
    double elapsed_s = 0;
    do {
      const double before_s = writes_.own_s;
      Checkpoint(part_, writes_, reads_);
      bench_.events.Send(Window{result.steps++, 1, part_ / kSampleBytes, writes_.own_s - before_s});
      elapsed_s = bench_.group.Largest(bench_.now() - first);
    } while (result.steps < spec_.length.steps ||
             elapsed_s * (1 + 0.5 / result.steps) < spec_.length.seconds);
    result.samples = result.steps * part_ / kSampleBytes;
    result.train_s = writes_.seconds;

    bench_.events.Phase("test");
    SmallFiles(kSmallShare * elapsed_s);
    Report(result.steps);
    bench_.events.Phase("report");
    return result;
  }

 private:
  // No rank writes before all have passed this, since each part starts with an exchange.
  void RequireSpace() {
    const std::string host = HostName();
    const int64_t neighbours = std::ranges::count(bench_.group.Share(host), host);
    const int64_t ranks = folder_.System().is_local ? neighbours : spec_.world;
    const double own = kSpaceMargin * std::max(part_, kMostSmallFiles * kSmallBytes);
    double free = folder_.FreeBytes();
    // Such files count towards the job's memory.
    if (folder_.System().in_memory && spec_.memory_limit_bytes > 0)
      free = std::min(free, 1.0 * spec_.memory_limit_bytes * ranks);
    if (own * ranks <= free) return;
    throw Failure(Reason::kNoSpace,
                  Concat(folder_.Path(), " has ", FormatBytes(free), " free, and ",
                         Counted(ranks, "rank"), " would need ", FormatBytes(own * ranks)),
                  "lower --set bytes=, or give another --set path=");
  }

  // Starts `action` on all ranks at once. It returns its amount.
  void Together(Total& total, const std::function<double()>& action) {
    bench_.group.Largest(0);
    std::future<std::vector<double>> own = std::async(std::launch::async, [&] {
      const double start = bench_.now(), amount = action();
      return std::vector{amount, bench_.now() - start};
    });
    // A rank may be minutes behind another, and must not be taken for lost meanwhile.
    std::vector<double> figures;
    do {
      if (own.valid() && own.wait_for(std::chrono::seconds(1)) == std::future_status::ready)
        figures = own.get();
      // The agent of a slower rank watches over that one's progress.
      if (!own.valid()) NoteProgress();
    } while (bench_.group.Largest(own.valid()) > 0);
    double slowest_s = 0;
    for (const std::vector<double>& rank : bench_.group.Gather(figures)) {
      total.amount += rank[0];
      slowest_s = std::max(slowest_s, rank[1]);
    }
    total.seconds += slowest_s;
    total.own_s += figures[1];
  }

  void ReadBack(const std::vector<File>& files, Total& total) {
    Total untimed;
    Together(untimed, [&] {
      for (const File& file : files) contents_.Evict(file);
      return 0;
    });
    double bytes = 0, fetched = 0;
    Together(total, [&] {
      const int64_t before = FetchedBytes();
      for (const File& file : files) {
        contents_.Read(file, /*verify=*/false);
        bytes += file.bytes;
      }
      fetched = FetchedBytes() - before;
      return bytes;
    });
    total.fetched = std::min(total.fetched, -bench_.group.Largest(-fetched / bytes));
    // Comparing takes a core about as long as reading from a fast disk, so it is not timed.
    Together(untimed, [&] {
      for (const File& file : files) contents_.Read(file, /*verify=*/true);
      return 0;
    });
  }

  void Checkpoint(int64_t bytes, Total& writes, Total& reads) {
    std::vector<File> files;
    Together(writes, [&] { return files.emplace_back(contents_.Write(bytes)).bytes; });
    ReadBack(files, reads);
    Total untimed;
    Together(untimed, [&] {
      files.clear();
      return 0;
    });
  }

  void SmallFiles(double seconds) {
    std::vector<File> files;
    Together(small_writes_, [&] {
      const double end = bench_.now() + seconds;
      while (std::ssize(files) < (bench_.now() < end ? kMostSmallFiles : kFewestSmallFiles))
        files.push_back(contents_.Write(kSmallBytes));
      return std::ssize(files) * kSmallBytes;
    });
    ReadBack(files, small_reads_);
  }

  // Returns why the reads may have come from a cache, or nothing. All ranks give the same answer.
  std::string Doubt(const Total& reads) {
    const FileSystem& system = folder_.System();
    const std::string is = Concat(folder_.Path(), " is on ", system.name);
    const std::string own =
        system.in_memory       ? is + ", which keeps files in memory"
        : system.has_own_cache ? is + ", whose own cache may have served the reads"
        : reads.fetched < 1
            ? Concat(is, ", and the kernel did not count all reads as fetched from storage, so a ",
                     "cache may have served them")
            : "";
    return std::ranges::max(bench_.group.Share(own));
  }

  void ReportReads(const char* name, const Total& reads, double unit_bytes, const char* unit) {
    const std::string doubt = Doubt(reads);
    if (doubt.empty())
      return bench_.events.Send(Metric{name, reads.amount / unit_bytes / reads.seconds, unit});
    bench_.events.Send(Metric{name, std::nullopt, unit, doubt});
    bench_.events.Warn(
        Concat("a rate of reading is left out, since ", doubt,
               folder_.System().in_memory ? "; that of writing is the memory's" : ""));
  }

  void Report(int64_t steps) {
    Events& events = bench_.events;
    events.Send(Metric{"checkpoint_bytes", writes_.amount / steps, "B"});
    events.Send(Metric{"write_bytes_per_s", writes_.amount / writes_.seconds, "B/s"});
    events.Send(Metric{"rank_write_bytes_per_s", steps * part_ / writes_.own_s, "B/s"});
    events.Send(Metric{"small_writes_per_s",
                       small_writes_.amount / kSmallBytes / small_writes_.seconds, "files/s"});
    ReportReads("read_bytes_per_s", reads_, 1, "B/s");
    ReportReads("small_reads_per_s", small_reads_, kSmallBytes, "files/s");
    events.Send(
        Metric{"fetched_share", std::min(reads_.fetched, small_reads_.fetched), "fraction"});
    events.Send(Metric{"in_memory", bench_.group.Largest(folder_.System().in_memory), ""});
  }

  const Bench& bench_;
  const Spec& spec_;
  int64_t part_;  // It is this rank's part of a checkpoint.
  Folder folder_;
  Contents contents_;
  Total writes_, reads_, small_writes_, small_reads_;
};

}  // namespace

Work ParseWork(std::string_view spec_json) {
  const nlohmann::json ceiling = nlohmann::json::parse(spec_json)["run"]["ceiling"];
  // Proto3 JSON writes 64-bit integers as strings.
  Work work{ceiling.value("path", ""),
            ParseNumber<uint64_t>(ceiling.value("bytes", "")).value_or(0)};
  if (work.path.starts_with('/') && work.bytes > 0) return work;
  throw Failure(Reason::kBadSpec, "the spec lacks an absolute path or a size for storage",
                "check that agent and worker are of one release");
}

Finished Measure(const Bench& bench, const Spec& spec, const Work& work, Started started) {
  return Loop(bench, spec, work).Run(std::move(started));
}

}  // namespace trainbench::worker::storage
