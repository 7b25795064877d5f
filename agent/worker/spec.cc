#include "agent/worker/spec.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "agent/worker/failure.h"
#include "common/base/files.h"
#include "common/base/text.h"

namespace trainbench::worker {
namespace {

using nlohmann::json;

constexpr double kDefaultTimeoutSeconds = 60;

void Require(bool holds, const std::string& cause) {
  if (!holds) throw Failure("bad_spec", cause, "check that agent and worker are of one release");
}

// Proto3 JSON writes 64-bit integers as strings.
template <typename Number>
Number ToNumber(const json& value) {
  const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  const auto number = ParseNumber<Number>(text);
  Require(number && text[0] != '-', "the spec has '" + text + "' in place of a count");
  return *number;
}

template <typename Number = int64_t>
Number Count(const json& message, const char* field) {
  return message.contains(field) ? ToNumber<Number>(message[field]) : 0;
}

json Part(const json& message, const char* field) { return message.value(field, json::object()); }

// The first of `known` is the default.
std::string Choice(const json& message, const char* field, const std::vector<std::string>& known) {
  std::string value = message.value(field, known[0]);
  if (std::ranges::find(known, value) == known.end()) {
    throw Failure("bad_spec", UnknownNameError(field, value, known).what(), "");
  }
  return value;
}

Length ParseLength(const json& message) {
  const Length length{message.value("seconds", 0.0), Count(message, "steps"),
                      Count(message, "epochs"), message.value("until_accuracy", 0.0)};
  Require((length.seconds > 0) + (length.steps > 0) + (length.epochs > 0) == 1,
          "the spec must set exactly one of seconds, steps and epochs");
  Require(length.until_accuracy == 0 || length.epochs > 0, "until_accuracy needs epochs");
  return length;
}

SplitFiles ParseSplit(const json& message) {
  return {Count(message, "samples"),          message.value("inputs", ""),
          message.value("labels", ""),        message.value("values", ""),
          message.value("input_offsets", ""), message.value("label_offsets", "")};
}

Rendezvous ParseRendezvous(const json& message) {
  Rendezvous rendezvous{.store_host = message.value("store_host", ""),
                        .store_port = Count<uint16_t>(message, "store_port"),
                        .own_address = message.value("own_address", ""),
                        .timeout_s = message.value("timeout_s", kDefaultTimeoutSeconds),
                        .secret = message.value("secret", "")};
  if (message.contains("listen_descriptor")) {
    rendezvous.listen_descriptor = Count<int>(message, "listen_descriptor");
  }
  return rendezvous;
}

CollectiveWork ParseCollective(const json& message) {
  CollectiveWork work{Choice(message, "operation", {"allreduce", "allgather", "reducescatter"})};
  for (const json& bytes : message.value("message_bytes", json::array())) {
    work.message_bytes.push_back(ToNumber<int64_t>(bytes));
  }
  Require(!work.message_bytes.empty(), "the spec names no message size");
  return work;
}

Rehearsal ParseRehearsal(const json& message) {
  Rehearsal it;
  it.memory_bytes = message.value("memory_bytes", it.memory_bytes);
  it.compute_capability = message.value("compute_capability", it.compute_capability);
  if (message.contains("fault")) {
    const json& fault = message["fault"];
    it.fault = {fault.value("operator", ""), fault.value("message", ""), Count(fault, "least_rows"),
                fault.value("in_capture", false), fault.value("out_of_memory", false)};
  }
  return it;
}

TestOptions ReadTestOptions(const std::string& directory) {
  if (directory.empty()) return {};
  const json options = json::parse(ReadFile(directory + "/options.json").value_or("{}"));
  TestOptions test{directory, options.value("double", false), options.value("dropout", true),
                   options.value("stream", false), options.value("record", Words())};
  if (options.contains("processor")) {
    const json& it = options["processor"];
    test.processor = {it.value("vector_bits", 256), it.value("amd", false),
                      it.value("flags", Words())};
  }
  if (options.contains("rehearsal")) test.rehearsal = ParseRehearsal(options["rehearsal"]);
  return test;
}

void ParseModelWork(const json& message, const json& work, Spec& spec) {
  spec.model = message.value("model", "");
  spec.task = Choice(work, "task", {"train", "infer"});
  spec.global_batch = Count(work, "global_batch");
  spec.max_batch = work.value("max_batch", false);
  spec.sample_limit = Count(Part(work, "data"), "limit");
  Require(spec.max_batch || spec.global_batch > 0, "the spec has a batch of 0");
  const std::string source = Part(work, "data").value("source", "synthetic");
  Require(source == "synthetic" || message.contains("data"),
          "the spec asks for the data '" + source + "' without its files");
  if (message.contains("data")) {
    const json& data = message["data"];
    spec.data = {data.value("fingerprint", ""), ParseSplit(Part(data, "train")),
                 ParseSplit(Part(data, "test"))};
  }
}

Spec Parse(const json& message) {
  const json run = Part(message, "run");
  Spec spec;
  spec.engine = run.value("engine", "libtorch");
  spec.device = Choice(run, "device", {"cpu", "cuda"});
  spec.precision = Choice(run, "precision", {"fp32", "ieee", "tf32", "bf16", "fp16"});
  spec.tuned = Choice(run, "tuning", {"tuned", "stock"}) == "tuned";
  spec.graph = !run.value("no_graph", false);
  spec.seed = Count<uint64_t>(run, "seed");
  spec.threads = Count<int>(run, "threads");
  spec.length = ParseLength(Part(run, "length"));
  spec.work_hash = message.value("work_hash", "");
  spec.memory_limit_bytes = Count<uint64_t>(message, "memory_limit_bytes");
  spec.test = ReadTestOptions(message.value("tensor_directory", ""));

  spec.rank = Count<int>(message, "rank");
  spec.world =
      std::max(1, Count<int>(run, "nodes")) * std::max(1, Count<int>(run, "ranks_per_node"));
  Require(spec.rank < spec.world, Concat("there is no rank ", spec.rank, " among ", spec.world));
  if (message.contains("rendezvous")) {
    spec.rendezvous = ParseRendezvous(message["rendezvous"]);
    spec.backend = Choice(run, "backend", {"gloo", "nccl"});
  }
  Require(spec.world == 1 || spec.rendezvous, "the spec has several ranks and no rendezvous");

  if (run.contains("collective")) {
    spec.collective = ParseCollective(run["collective"]);
  } else if (run.contains("ceiling")) {
    spec.ceiling = Choice(run["ceiling"], "kind", {"matmul", "memory", "transfer"});
  } else {
    Require(run.contains("model"), "the spec has no kind of work that this worker knows");
    ParseModelWork(message, run["model"], spec);
  }
  return spec;
}

}  // namespace

Spec ParseSpec(std::string_view json) {
  try {
    return Parse(json::parse(json));
  } catch (const json::exception& error) {
    throw Failure("bad_spec", Concat("cannot read the spec: ", error.what()),
                  "send one line of WorkerSpec JSON");
  }
}

}  // namespace trainbench::worker
