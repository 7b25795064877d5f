#include "agent/worker/probe.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "agent/worker/engine.h"
#include "common/base/files.h"
#include "common/base/text.h"

namespace trainbench::worker {
namespace {

using nlohmann::json;

Rehearsal ParseRehearsal(const json& message) {
  Rehearsal it;
  it.memory_bytes = message.value("memory_bytes", it.memory_bytes);
  it.compute_capability = message.value("compute_capability", it.compute_capability);
  it.has_kernels = message.value("has_kernels", it.has_kernels);
  if (message.contains("fault")) {
    const json& fault = message["fault"];
    it.fault = {fault.value("operator", ""), fault.value("message", ""),
                fault.value("least_rows", 0), fault.value("in_capture", false),
                fault.value("out_of_memory", false)};
  }
  return it;
}

// If the test gives gradients, its steps run the optimizer alone.
class ProbedEngine : public Engine {
 public:
  ProbedEngine(std::unique_ptr<Engine> engine, const Job& job)
      : engine_(std::move(engine)),
        inspector_(engine_->Inspect()),
        spec_(job.spec),
        recorded_steps_(
            std::max(spec_.length.steps, spec_.length.epochs * job.schedule.StepsPerEpoch())) {
    for (const model::Network& network : job.model.networks) {
      networks_.push_back(Concat(networks_.size()));
      for (const model::Parameter& parameter : network.parameters) {
        parameters_.push_back(parameter.name);
        const auto gradients = spec_.probe.Given("gradients/" + parameter.name);
        if (gradients) given_.push_back(*gradients);
      }
    }
  }

  void Reset() override {
    engine_->Reset();
    step_ = 0;
    Save("initial", inspector_.weights, parameters_);
  }

  void Step() override {
    const int64_t step = step_++;
    if (!given_.empty()) {
      Arrays gradients;
      for (const Array& all : given_) gradients.push_back(all.Slice(step % all.Rows()));
      return inspector_.descend(gradients);
    }
    engine_->Step();
    // The measured steps overwrite the files of the warm-up's, and later ones are not recorded.
    if (step >= recorded_steps_) return;
    const Words name = {Concat(step)};
    Save("inputs", inspector_.inputs, name);
    Save("source", inspector_.source, name);
    Save("labels", inspector_.labels, name);
    Save("outputs", inspector_.outputs, name);
  }

  // A run asks for this once, after its last step.
  WeightsDigest Digest() override {
    Save("final", inspector_.weights, parameters_);
    if (spec_.Trains()) Save("gradients", inspector_.gradients, parameters_);
    Save("statistics", inspector_.statistics, networks_);
    return engine_->Digest();
  }

  void StepInPhases(const PhaseMark& mark) override {
    if (given_.empty()) engine_->StepInPhases(mark);
  }
  void Prepare(Exchange exchange) override {
    if (given_.empty()) engine_->Prepare(exchange);
  }

  Words Describe(Started& started) const override { return engine_->Describe(started); }
  std::function<PhaseSeconds()> CapturePhases() override { return engine_->CapturePhases(); }
  std::unique_ptr<WaitCounter> CountWaits() override { return engine_->CountWaits(); }
  void Wait() override { engine_->Wait(); }
  bool StreamsInput() const override { return engine_->StreamsInput(); }
  bool InputReady() override { return engine_->InputReady(); }
  void AwaitInput() override { engine_->AwaitInput(); }
  Tally TakeTally() override { return engine_->TakeTally(); }
  Tally Evaluate() override { return engine_->Evaluate(); }
  std::optional<uint64_t> PeakDeviceBytes() const override { return engine_->PeakDeviceBytes(); }

 private:
  void Save(const char* kind, const Inspector::Reader& read, const Words& names) const {
    if (!read || std::ranges::count(spec_.probe.record, kind) == 0) return;
    const std::string folder = Concat(spec_.probe.directory, "/rank", spec_.rank, "/", kind, "/");
    for (size_t i = 0; const Array& array : read())
      WriteNpy(folder + names.at(i++) + ".npy", array);
  }

  std::unique_ptr<Engine> engine_;
  Inspector inspector_;
  const Spec& spec_;
  int64_t recorded_steps_;
  Words networks_, parameters_;
  Arrays given_;  // Each parameter has gradients for several steps.
  int64_t step_ = 0;
};

}  // namespace

Probe Probe::Open(const std::string& directory) {
  const json options = json::parse(ReadFile(directory + "/options.json").value_or("{}"));
  Probe probe{directory, options.value("record", Words()), options.value("double", false),
              options.value("stream", false)};
  if (options.contains("processor")) {
    const json& it = options["processor"];
    probe.processor = {it.value("vector_bits", 256), it.value("amd", false),
                       it.value("flags", Words())};
  }
  if (options.contains("rehearsal")) probe.rehearsal = ParseRehearsal(options["rehearsal"]);
  return probe;
}

std::optional<Array> Probe::Given(const std::string& name) const {
  const std::string path = Concat(directory, "/given/", name, ".npy");
  if (directory.empty() || !std::filesystem::exists(path)) return std::nullopt;
  return MapNpy(path);
}

std::unique_ptr<Engine> Probe::Attach(std::unique_ptr<Engine> engine, const Job& job) const {
  if (record.empty()) return engine;
  return std::make_unique<ProbedEngine>(std::move(engine), job);
}

}  // namespace trainbench::worker
