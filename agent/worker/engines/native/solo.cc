#include "agent/worker/engines/native/solo.h"

#include <hwy/base.h>

#include <cmath>
#include <utility>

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

  std::unique_ptr<Engine> Build(const Job& job) override { return make_(job); }

  Group& Join() override { throw Lacks("several ranks"); }
  std::unique_ptr<Collective> BuildCollective(const std::string& operation,
                                              int64_t /*elements*/) override {
    throw Lacks(operation);
  }
  std::unique_ptr<Ceiling> BuildCeiling(const std::string& kind) override { throw Lacks(kind); }

  Failure Explain(const std::exception& error) const override {
    return {Reason::kEngineError, error.what(), ""};
  }

 private:
  Failure Lacks(const std::string& what) const {
    return {Reason::kUnsupported, Concat("the engine ", Name(spec_.engine), " cannot run ", what),
            "use --engine libtorch"};
  }

  const Spec& spec_;
  EngineMaker make_;
};

}  // namespace

SoloEngine::SoloEngine(const Job& job) : job_(job), parameters_(job.model.networks[0].parameters) {
  const Samples& samples = job.data.train;
  const uint64_t limit = job.spec.memory_limit_bytes;
  if (limit > 0 && std::cmp_greater(samples.Bytes(), limit / 2)) return;
  for (const Array* array : {&samples.inputs, &samples.values, &samples.labels}) array->Touch();
}

WeightsDigest SoloEngine::Digest() {
  WeightsDigest digest;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const std::vector<float> weights = ValuesOf(i);
    digest.hash = Hash(std::as_bytes(std::span(weights)), digest.hash);
    for (const float weight : weights) digest.checksum += std::abs(weight);
    NoteProgress();
  }
  return digest;
}

Inspector SoloEngine::Inspect() {
  return {.weights = [this] { return ByParameter([&](size_t i) { return ValuesOf(i); }); }};
}

Arrays SoloEngine::ByParameter(const std::function<std::vector<float>(size_t)>& read) const {
  Arrays arrays(parameters_.size());
  for (size_t i = 0; i < arrays.size(); ++i)
    arrays[i] = Array::CopyOf(Type::kFloat, parameters_[i].shape, read(i));
  return arrays;
}

std::unique_ptr<Framework> OpenSolo(const Spec& spec, EngineMaker make) {
  return std::make_unique<SoloFramework>(spec, make);
}

}  // namespace trainbench::worker::native
