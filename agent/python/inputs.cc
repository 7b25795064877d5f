// trainbench-inputs COMMAND... gives a Python engine its weights, samples and order, which it makes
// with the worker's own code. It forks, and the parent becomes COMMAND, with a socket to the child
// as descriptor 5. So the child runs outside any --launcher, on the rank's cores, and ends with the
// rank. Without COMMAND, it serves the socket that is its standard input.
//
// It reads a line of WorkerSpec JSON, and answers with events, up to `started` or `failure`. Then
// it answers each of these lines with a .npy file, or with a `failure` event.
// SPLIT is `train` or `test`.
//
//   layout                   The tensor-parallel ranks, the shards and the replicas.
//   splits                   Each operator's model::Split.
//   weights INDEX            The initial values of a parameter.
//   labels SPLIT             All labels. They can be asked for only once.
//   inputs SPLIT             All samples, likewise.
//   count SPLIT              The number of samples.
//   tokens SPLIT ROW...      These samples' inputs and labels. Token files have this in place of
//                            `labels` and `inputs`, since they may be larger than the memory.
//   shares SPLIT RANK STEP   A table with a row for that step and for some that follow: the rank's
//                            samples, its targets, the targets of all ranks, and the rank's rows.
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <iostream>

#include "agent/worker/run.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/model/layout.h"

namespace trainbench::worker {
namespace {

constexpr int kInputsDescriptor = 5;

void Send(std::string_view bytes) {
  if (!WriteAll(STDIN_FILENO, bytes)) std::_Exit(EXIT_FAILURE);
}

// Gives the memory back as it goes, so that the samples are never held by both processes. The
// array's values are lost.
void SendAndDiscard(const Array& array) {
  constexpr size_t kChunkBytes = 1 << 20;
  Send(NpyHeaderOf(array));
  char* next = reinterpret_cast<char*>(array.values.get());
  for (size_t left = array.Bytes(), size = 0; left > 0; left -= size, next += size) {
    size = std::min(left, kChunkBytes - reinterpret_cast<uintptr_t>(next) % kChunkBytes);
    Send({next, size});
    if (size == kChunkBytes) madvise(next, size, MADV_DONTNEED);
  }
}

Array Shares(const Samples& samples, Schedule& schedule, int64_t first_step) {
  // A table takes some milliseconds to make, beside which asking for it costs little.
  const int64_t steps = std::clamp<int64_t>((1 << 16) / schedule.GlobalBatch(), 4, 1024);
  Array table = Array::Allocate(Type::kInt64, {steps, 3 + schedule.ComputedShareOf(0).count});
  for (int64_t step = first_step; step < first_step + steps; ++step) {
    const std::span<int64_t> row = table.Row<int64_t>(step - first_step);
    row[0] = schedule.ShareOf(step).count;
    row[1] = samples.Targets(schedule.Rows(step, schedule.ShareOf(step)));
    row[2] = samples.Targets(schedule.Rows(step, schedule.BatchOf(step)));
    std::ranges::copy(schedule.Rows(step, schedule.ComputedShareOf(step)), &row[3]);
  }
  return table;
}

Array Tokens(const Samples& samples, std::span<const std::string> words) {
  std::vector<int64_t> rows;
  for (const std::string& word : words) rows.push_back(std::stoll(word));
  Array both = Array::Allocate(Type::kInt64, {2, std::ssize(rows), samples.inputs.shape.at(1)});
  samples.Gather(rows, both.Row<std::byte>(0).data(), both.Row<std::byte>(1).data());
  return both;
}

void AnswerRequests(const Job& job) {
  // A schedule keeps its epoch's order from one table to the next.
  std::map<std::pair<bool, int>, Schedule> schedules;
  for (std::string line; std::getline(std::cin, line);) {
    const Words words = Split(line, ' ');
    const bool test = words.size() > 1 && words[1] == "test";
    const Samples& samples = test ? job.data.test : job.data.train;
    if (words[0] == "weights") {
      SendAndDiscard(InitialValues(job, 0, std::stoul(words[1])));
    } else if (words[0] == "layout") {
      const auto [tensor, shards, replicas] =
          model::LayoutOf(job.spec.Configuration(), job.spec.nodes);
      SendAndDiscard(Array::CopyOf(Type::kInt64, {3}, std::vector{tensor, shards, replicas}));
    } else if (words[0] == "splits") {
      std::vector<int64_t> splits;
      for (const model::Split split : model::SplitsOf(job.model.networks[0]))
        splits.push_back(static_cast<int64_t>(split));
      SendAndDiscard(Array::CopyOf(Type::kInt64, {std::ssize(splits)}, splits));
    } else if (words[0] == "count") {
      SendAndDiscard(Array::CopyOf(Type::kInt64, {1}, std::vector{samples.Count()}));
    } else if (words[0] == "tokens") {
      SendAndDiscard(Tokens(samples, std::span(words).subspan(2)));
    } else if (words[0] == "shares") {
      const int rank = std::stoi(words.at(2)) / job.spec.tensor_parallel;
      const auto [entry, is_new] = schedules.try_emplace(
          {test, rank}, samples.Count(), job.schedule.GlobalBatch(), rank, job.spec.DataRanks(),
          test ? std::nullopt : std::optional(job.spec.seed));
      if (samples.tokens) entry->second.DrawOnDemand();
      SendAndDiscard(Shares(samples, entry->second, std::stoll(words.at(3))));
    } else {
      SendAndDiscard(words[0] == "labels" ? samples.labels : samples.inputs);
    }
  }
}

// Returns only in the child.
void StartBeside(char** command) {
  std::array<int, 2> ends{};
  const pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0 ? fork() : -1;
  if (child == 0) {
    dup2(ends[0], STDIN_FILENO);
    for (int descriptor = kEventDescriptor; descriptor <= ends[1]; ++descriptor) close(descriptor);
    return;
  }
  if (child > 0) {
    close(ends[0]);
    if (dup2(ends[1], kInputsDescriptor) != ends[1]) close(ends[1]);
    execvp(command[0], command);
  }
  const Error error = SystemError(Concat("start ", command[0]));
  Events([](const std::string& line) { WriteAll(kEventDescriptor, line); })
      .Send(Failure(run::Reason::kWorkerMissing, error.what(),
                    "check that it is installed and may be run"));
  std::_Exit(EXIT_FAILURE);
}

}  // namespace
}  // namespace trainbench::worker

int main(int argc, char** argv) {
  namespace worker = trainbench::worker;
  if (argc > 1) worker::StartBeside(argv + 1);
  worker::Events events(worker::Send);
  worker::Run run(events, nullptr);
  try {
    if (std::string spec; std::getline(std::cin, spec)) worker::AnswerRequests(run.LoadOnly(spec));
  } catch (const std::exception& error) {
    std::cerr << "trainbench-inputs: " << error.what() << '\n';
    events.Send(run.Explain(error));
    return EXIT_FAILURE;
  }
}
