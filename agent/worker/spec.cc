#include "agent/worker/spec.h"

#include <algorithm>

#include "agent/worker/failure.h"
#include "common/base/text.h"
#include "common/model/fields.h"

namespace trainbench::worker {
namespace {

using nlohmann::json;

TRAINBENCH_FIELDS(Length, seconds, steps, epochs, until_accuracy, adapts)
TRAINBENCH_FIELDS(SplitFiles, samples, inputs, labels, values, input_offsets, label_offsets,
                  token_bytes, token_offset)
TRAINBENCH_FIELDS(PreparedData, fingerprint, train, test)
TRAINBENCH_FIELDS(Rendezvous, store_host, store_port, listen_descriptor, own_address, timeout_s,
                  secret)

void Require(bool holds, const std::string& cause) {
  if (!holds)
    throw Failure(Reason::kBadSpec, cause, "check that agent and worker are of one release");
}

// Proto3 JSON writes 64-bit integers as strings.
template <typename Number>
Number ToNumber(const json& value) {
  const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  const auto number = ParseNumber<Number>(text);
  Require(number && text[0] != '-', "the spec has '" + text + "' in place of a count");
  return *number;
}

// Leaves `field` as it is unless the message has the key.
template <typename T>
void Read(const json& message, const char* key, T& field) {
  if (!message.contains(key)) return;
  const json& value = message[key];
  if constexpr (model::OneOf<T, std::string, bool, double>) {
    value.get_to(field);
  } else if constexpr (std::is_integral_v<T>) {
    field = ToNumber<T>(value);
  } else if constexpr (NamedEnum<T>) {
    const std::string name = value;
    // A newer agent may know more engines, which is no fault of its spec.
    const Reason reason = model::OneOf<T, run::Engine> ? Reason::kUnsupported : Reason::kBadSpec;
    if (!FromName<T>(name))
      throw Failure(reason, UnknownNameError(key, name, AllNames<T>()).what(), "");
    field = *FromName<T>(name);
  } else if constexpr (requires { field.has_value(); }) {
    Read(message, key, field.emplace());
  } else {
    ForEachField(field, [&](const char* name, auto& member) { Read(value, name, member); });
  }
}

json Child(const json& message, const char* key) { return message.value(key, json::object()); }

// The first of `known` is the default.
std::string Choice(const json& message, const char* key, const Words& known) {
  std::string value = message.value(key, known[0]);
  if (std::ranges::count(known, value) > 0) return value;
  throw Failure(Reason::kBadSpec, UnknownNameError(key, value, known).what(), "");
}

CollectiveWork ParseCollective(const json& message) {
  CollectiveWork work{Choice(message, "operation",
                             {"allreduce", "allgather", "reducescatter", "alltoall", "sendrecv"})};
  for (const json& bytes : message.value("message_bytes", json::array())) {
    work.message_bytes.push_back(ToNumber<int64_t>(bytes));
  }
  Require(!work.message_bytes.empty(), "the spec names no message size");
  return work;
}

void ParseModelWork(const json& message, const json& work, Spec& spec) {
  Read(message, "model", spec.model);
  Read(message, "data", spec.data);
  Read(work, "task", spec.task);
  Read(work, "global_batch", spec.global_batch);
  Read(work, "max_batch", spec.max_batch);
  Read(work, "accumulate", spec.accumulate);
  spec.accumulate = std::max<int64_t>(spec.accumulate, 1);
  Read(work, "recompute", spec.recompute);
  Read(work, "shard", spec.shard);
  Read(work, "tensor_parallel", spec.tensor_parallel);
  spec.tensor_parallel = std::max(spec.tensor_parallel, 1);
  Require(spec.world % spec.tensor_parallel == 0, "the spec's ranks do not form whole groups");
  Read(Child(work, "data"), "limit", spec.sample_limit);
  Require(spec.max_batch || spec.global_batch > 0, "the spec has a batch of 0");
  const std::string source = Child(work, "data").value("source", "synthetic");
  Require(source == "synthetic" || spec.data,
          "the spec asks for the data '" + source + "' without its files");
}

Spec Parse(const json& message) {
  const json run = Child(message, "run");
  Spec spec;
  Read(run, "engine", spec.engine);
  Read(run, "device", spec.device);
  Read(run, "precision", spec.precision);
  Read(run, "tuning", spec.tuning);
  spec.graph = !run.value("no_graph", false);
  Read(run, "seed", spec.seed);
  Read(run, "threads", spec.threads);
  Read(message, "work_hash", spec.work_hash);
  Read(message, "memory_limit_bytes", spec.memory_limit_bytes);
  if (message.contains("tensor_directory")) spec.probe = Probe::Open(message["tensor_directory"]);

  Read(run, "length", spec.length);
  const Length& length = spec.length;
  Require((length.seconds > 0) + (length.steps > 0) + (length.epochs > 0) == 1,
          "the spec must set exactly one of seconds, steps and epochs");
  Require(length.until_accuracy == 0 || length.epochs > 0, "until_accuracy needs epochs");

  Read(message, "rank", spec.rank);
  const auto count = [&](const char* key) {
    return std::max(1, ToNumber<int>(run.value(key, json(1))));
  };
  spec.nodes = count("nodes");
  spec.world = spec.nodes * count("ranks_per_node");
  Require(spec.rank < spec.world, Concat("there is no rank ", spec.rank, " among ", spec.world));
  Read(message, "rendezvous", spec.rendezvous);
  if (spec.rendezvous) spec.backend = Choice(run, "backend", {"gloo", "nccl"});
  Require(spec.world == 1 || spec.rendezvous, "the spec has several ranks and no rendezvous");

  if (run.contains("collective")) {
    spec.collective = ParseCollective(run["collective"]);
  } else if (run.contains("ceiling")) {
    spec.ceiling = Choice(run["ceiling"], "kind",
                          {"matmul", "memory", "transfer", "memtest", "storage", "peak"});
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
    throw Failure(Reason::kBadSpec, Concat("cannot read the spec: ", error.what()),
                  "send one line of WorkerSpec JSON");
  }
}

}  // namespace trainbench::worker
