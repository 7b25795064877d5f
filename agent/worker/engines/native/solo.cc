#include "agent/worker/engines/native/solo.h"

#include <hwy/base.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "agent/worker/digest.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/version.h"

namespace trainbench::worker::native {
namespace {

class SoloFramework : public Framework {
 public:
  SoloFramework(const Spec& spec, EngineMaker make) : spec_(spec), make_(make) {}

  void Describe(Started& started) const override {
    started.framework_version =
        Concat("trainbench ", kVersion, ", Highway ", HWY_MAJOR, ".", HWY_MINOR, ".", HWY_PATCH);
  }

  std::unique_ptr<Engine> Build(const Job& job) override {
    RequireSupport(job);
    return make_(job);
  }

  Group& Join() override { throw Lacks("several ranks"); }
  void Connect() override {}
  void Leave() override {}
  std::unique_ptr<Collective> BuildCollective(const std::string& operation,
                                              int64_t /*elements*/) override {
    throw Lacks(operation);
  }
  std::unique_ptr<Ceiling> BuildCeiling(const std::string& kind) override { throw Lacks(kind); }

  Failure Explain(const std::exception& error) const override {
    return {"engine_error", error.what(), ""};
  }

 private:
  Failure Lacks(const std::string& what) const {
    return {"unsupported", Concat("the engine ", spec_.engine, " cannot run ", what),
            "use --engine libtorch"};
  }

  const Spec& spec_;
  EngineMaker make_;
};

}  // namespace

std::vector<float> Records::Given(const std::string& name) const {
  const std::optional<Array> array = Read(name);
  if (!array) return {};
  if (array->type != Type::kFloat) throw Failure("bad_data", name + " does not hold floats", "");
  const auto* values = reinterpret_cast<const float*>(array->values.get());
  return {values, values + model::Elements(array->shape)};
}

void Records::Save(const std::string& kind, const std::string& name, const model::Shape& shape,
                   std::span<const float> values) const {
  const Array array = Array::Allocate(Type::kFloat, shape);
  std::ranges::copy(std::as_bytes(values), array.values.get());
  Write(kind, name, array);
}

std::vector<float> InitialValues(const Job& job, size_t parameter) {
  const model::Parameter& wanted = job.model.networks[0].parameters[parameter];
  std::vector<float> values = Records(job.spec).Given("weights/" + wanted.name);
  const bool given = !values.empty();
  values.resize(model::Elements(wanted.shape));
  if (!given) model::FillInitialValues(job.model, 0, parameter, job.spec.seed, values);
  NoteProgress();
  return values;
}

void AddToDigest(std::span<const float> weights, WeightsDigest& digest) {
  digest.hash = Hash(std::as_bytes(weights), digest.hash);
  for (const float weight : weights) digest.checksum += std::abs(weight);
  NoteProgress();
}

Kernels AllowedKernels() {
  const std::string text = Environment("TRAINBENCH_VECTOR_BITS").value_or("512");
  if (text != "128" && text != "256" && text != "512") {
    throw Failure("unsupported", "TRAINBENCH_VECTOR_BITS cannot be '" + text + "'",
                  "set it to 128, 256 or 512, or unset it");
  }
  return ChooseKernels(std::stoi(text));
}

SoloEngine::SoloEngine(const Job& job) {
  const Samples& samples = job.data.train;
  const uint64_t limit = job.spec.memory_limit_bytes;
  if (limit > 0 && std::cmp_greater(samples.Bytes(), limit / 2)) return;
  for (const Array* array : {&samples.inputs, &samples.values, &samples.labels}) array->Touch();
}

std::unique_ptr<Framework> OpenSolo(const Spec& spec, EngineMaker make) {
  return std::make_unique<SoloFramework>(spec, make);
}

}  // namespace trainbench::worker::native
