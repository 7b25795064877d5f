#include "agent/worker/events.h"

#include <atomic>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/base/version.h"

namespace trainbench::worker {
namespace {

using nlohmann::json;

std::atomic<uint64_t> progress{0};

std::string Text(const json& message) {
  return message.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::string Line(const char* kind, const json& body) { return Text({{kind, body}}) + "\n"; }

template <typename Number>
void Put(json& message, const std::string& field, const std::optional<Number>& value) {
  if (value && std::isfinite(*value)) message[field] = *value;
}

void PutScores(json& message, const Score& train, const Score& test) {
  Put(message, "train_loss", train.loss);
  Put(message, "train_accuracy", train.accuracy);
  Put(message, "test_loss", test.loss);
  Put(message, "test_accuracy", test.accuracy);
}

}  // namespace

std::string ToJson(const WorkerInfo& info) {
  return Text({{"version", kVersion},
               {"framework_version", info.framework_version},
               {"engines", info.engines},
               {"devices", info.devices},
               {"cuda_problem", info.cuda_problem},
               {"backends", info.backends}});
}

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

void Events::Send(const Started& started) {
  Write(Line("started", {{"framework_version", started.framework_version},
                         {"precision", started.precision},
                         {"global_batch", started.global_batch},
                         {"optimisations", started.optimisations},
                         {"environment", started.environment},
                         {"planned_steps", started.planned_steps},
                         {"device_name", started.device_name}}));
}

void Events::Send(const Window& window) {
  json body = {{"index", window.index},
               {"steps", window.steps},
               {"samples", window.samples},
               {"seconds", window.seconds}};
  Put(body, "loss", window.loss);
  Put(body, "input_wait_s", window.input_wait_s);
  Write(Line("window", body));
}

void Events::Send(const Epoch& epoch) {
  json body = {{"epoch", epoch.epoch}, {"elapsed_s", epoch.elapsed_s}};
  PutScores(body, epoch.train, epoch.test);
  Write(Line("epoch", body));
}

void Events::Send(const Metric& metric) {
  json body = {{"name", metric.name}, {"unit", metric.unit}};
  Put(body, "value", metric.value);
  if (!body.contains("value")) {
    body["missing_reason"] = metric.value ? "the value is not finite" : metric.missing_reason;
  }
  Write(Line("metric", body));
}

void Events::Send(const Finished& finished) {
  json body = {{"steps", finished.steps},
               {"samples", finished.samples},
               {"train_s", finished.train_s},
               {"setup_s", finished.setup_s},
               {"warmup_s", finished.warmup_s}};
  Put(body, "test_s", finished.test_s);
  PutScores(body, finished.train, finished.test);
  Put(body, "weights_checksum", finished.weights_checksum);
  Put(body, "peak_device_bytes", finished.peak_device_bytes);
  Put(body, "peak_ram_bytes", finished.peak_ram_bytes);
  if (!finished.outcome.empty()) {
    body["outcome"] = finished.outcome;
    body["outcome_detail"] = finished.outcome_detail;
  }
  Write(Line("finished", body), /*last=*/true);
}

void Events::Send(const Failure& failure) {
  const json body = {
      {"reason", failure.reason}, {"detail", failure.what()}, {"echo", failure.echo}};
  Write(Line("failure", body), /*last=*/true);
}

}  // namespace trainbench::worker
