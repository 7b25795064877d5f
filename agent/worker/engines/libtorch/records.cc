#include "agent/worker/engines/libtorch/records.h"

#include "agent/worker/digest.h"

namespace trainbench::worker::libtorch {

Tensor Records::Given(const std::string& name) const {
  const std::optional<Array> array = Read(name);
  return array ? AsTensor(*array) : Tensor();
}

void Records::Save(const std::string& kind, const std::string& name, const Tensor& tensor) const {
  if (Wants(kind) && tensor.defined()) Write(kind, name, ToArray(tensor));
}

Tensor InitialValues(const Job& job, size_t network, size_t parameter) {
  const model::Parameter& wanted = job.model.networks[network].parameters[parameter];
  Tensor values = Records(job.spec).Given("weights/" + wanted.name);
  if (values.defined()) return values.view(wanted.shape);
  values = AsTensor(Array::Allocate(Type::kFloat, wanted.shape));
  model::FillInitialValues(job.model, network, parameter, job.spec.seed,
                           std::span(values.data_ptr<float>(), values.numel()));
  return values;
}

void AddToDigest(const Tensor& weight, WeightsDigest& digest) {
  const Array values = ToArray(weight);
  digest.hash = Hash(std::span(values.values.get(), values.Bytes()), digest.hash);
  for (const Tensor& part : AsTensor(values).flatten().split(1 << 20)) {
    digest.checksum += part.abs().sum(at::kDouble).item<double>();
  }
  NoteProgress();
}

}  // namespace trainbench::worker::libtorch
