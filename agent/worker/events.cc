#include "agent/worker/events.h"

#include <atomic>
#include <cmath>

#include "common/base/version.h"
#include "common/model/fields.h"

namespace trainbench::worker {
namespace {

using nlohmann::json;

TRAINBENCH_FIELDS(Started, framework_version, precision, global_batch, optimisations, environment,
                  planned_steps, device_name)
TRAINBENCH_FIELDS(Window, index, steps, samples, seconds, loss, input_wait_s)
TRAINBENCH_FIELDS(Epoch, epoch, elapsed_s, train, test)
TRAINBENCH_FIELDS(Metric, name, value, unit, missing_reason)
TRAINBENCH_FIELDS(Finished, steps, samples, train_s, setup_s, warmup_s, test_s, train, test,
                  weights_checksum, peak_device_bytes, peak_ram_bytes, outcome, outcome_detail)
TRAINBENCH_FIELDS(WorkerInfo, framework_version, engines, devices, cuda_problem, backends)

std::atomic<uint64_t> progress{0};

std::string Text(const json& message) {
  return message.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::string Line(const char* kind, const json& body) { return Text({{kind, body}}) + "\n"; }

template <typename T>
void Put(json& body, const std::string& key, const T& value) {
  if constexpr (requires { value.has_value(); }) {
    if (value) Put(body, key, *value);
  } else if constexpr (std::is_same_v<T, Score>) {
    Put(body, key + "_loss", value.loss);
    Put(body, key + "_accuracy", value.accuracy);
  } else if constexpr (NamedEnum<T>) {
    body[key] = Name(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    if (std::isfinite(value)) body[key] = value;
  } else {
    body[key] = value;
  }
}

template <typename Message>
json Body(const Message& message, json body = json::object()) {
  ForEachField(message, [&](const char* key, const auto& field) { Put(body, key, field); });
  return body;
}

}  // namespace

std::string ToJson(const WorkerInfo& info) { return Text(Body(info, {{"version", kVersion}})); }

void NoteProgress() { progress.fetch_add(1, std::memory_order_relaxed); }

void Events::Write(const std::string& line, bool last) {
  const std::scoped_lock lock(mutex_);
  if (!ended_) write_(line);
  ended_ = ended_ || last;
}

void Events::Alive() { Write(Line("alive", {{"progress", progress.load()}})); }

void Events::Phase(const std::string& name) {
  NoteProgress();
  Write(Line("phase", name));
}

void Events::Warn(const std::string& sentence) { Write(Line("warning", sentence)); }

void Events::Send(const Started& started) { Write(Line("started", Body(started))); }
void Events::Send(const Window& window) { Write(Line("window", Body(window))); }
void Events::Send(const Epoch& epoch) { Write(Line("epoch", Body(epoch))); }

void Events::Send(Metric metric) {
  if (metric.value && !std::isfinite(*metric.value))
    metric.missing_reason = "the value is not finite";
  Write(Line("metric", Body(metric)));
}

void Events::Send(const Finished& finished) {
  Write(Line("finished", Body(finished)), /*last=*/true);
}

void Events::Send(const Failure& failure) {
  const json body = {{"reason", Name(failure.reason)},
                     {"detail", failure.what()},
                     {"echo", failure.echo},
                     {"on_device", failure.on_device}};
  Write(Line("failure", body), /*last=*/true);
}

}  // namespace trainbench::worker
