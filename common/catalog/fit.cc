#include "common/catalog/fit.h"

#include "common/base/text.h"

namespace trainbench::catalog {
namespace {

using model::DataKind;
using model::ShapeText;

void FitSparse(const std::string& origin, const ParameterReader& parameters, const DataFacts& facts,
               model::Model& model) {
  if (facts.sample.size() != 1) {
    throw InputError(origin + " reads sparse samples, but " + facts.name + " holds images",
                     "give --data files in the extreme-classification text format");
  }
  for (const char* key : {"features", "labels", "classes", "samples"}) {
    if (!parameters.IsSet(key)) continue;
    throw InputError(Concat(origin, ": the ", key, " follow ", facts.name),
                     Concat("leave out --set ", key));
  }
  model.data.shape = facts.sample;
  model.data.classes = facts.classes;
}

void FitTokens(const std::string& origin, const DataFacts& facts, model::Model& model) {
  const bool reads = model::IsTokens(model.data.kind);
  model::Data& data = model.data;
  if (!facts.tokens || !reads) {
    throw InputError(Concat(origin, reads ? " reads" : " does not read",
                            " tokens, so it cannot train on ", facts.name),
                     "leave out --data, or choose data that suits the workload");
  }
  if (facts.sample != model::Shape{WantedLength(model)}) {
    throw InputError(Concat(origin, " reads ", data.shape[0], " tokens at a time, but ", facts.name,
                            " was prepared as ", ShapeText(facts.sample)),
                     "prepare the data for this workload");
  }
  if (facts.classes > data.classes) {
    throw InputError(Concat(facts.name, " holds the token ", facts.classes - 1, ", but ", origin,
                            " has a vocabulary of ", data.classes),
                     Concat("add --set vocabulary=", facts.classes,
                            ", or use tokens from this model's own tokenizer"));
  }
  // These only say how to draw synthetic tokens, and must not set equal work apart.
  data.kind = DataKind::kUniformTokens;
  data.random_prefix = false;
}

}  // namespace

void FitToData(const std::string& origin, const ParameterReader& parameters, const DataFacts& facts,
               model::Model& model) {
  if (facts.tokens || model::IsTokens(model.data.kind)) return FitTokens(origin, facts, model);
  if (model.data.kind == DataKind::kSparse) return FitSparse(origin, parameters, facts, model);
  model::Data& data = model.data;
  if (data.kind != DataKind::kImages) {
    throw InputError(origin + " does not read images, so it cannot train on " + facts.name,
                     "leave out --data, or choose an image workload such as cnn-mnist");
  }
  if (facts.sample != data.shape) {
    throw InputError(Concat(origin, " reads images of ", ShapeText(data.shape), ", but ",
                            facts.name, " was prepared as ", ShapeText(facts.sample)),
                     "prepare the data for this workload");
  }
  if (model.objective == model::Objective::kClassify && facts.classes < 2) {
    throw InputError(origin + " classifies, but " + facts.name + " has fewer than two classes",
                     "label the images, for example with one folder for each class");
  }
  if (parameters.IsSet("classes") && facts.classes != data.classes) {
    throw InputError(
        Concat(origin, ": ", facts.name, " has ", facts.classes, " classes, not ", data.classes),
        "leave out --set classes; the count follows the data");
  }
  data.classes = facts.classes;
}

}  // namespace trainbench::catalog
