
#include "common/base/text.h"
#include "common/catalog/network_builder.h"

namespace trainbench::catalog {
namespace {

using model::Objective;
using model::Shape;
using model::ShapeText;

void RequireOutput(const NetworkBuilder& network, const Yaml& layers, const Shape& shape,
                   const std::string& advice) {
  if (network.Tip().shape == shape) return;
  const Yaml& last = layers.Items().empty() ? layers : layers.Items().back();
  throw last.Problem(Concat("the output must be ", ShapeText(shape), ", but layer ",
                            network.Tip().name, " gives ", ShapeText(network.Tip().shape)),
                     advice);
}

void EndInSample(NetworkBuilder& network, const Yaml& layers, const Shape& sample) {
  if (network.Tip().shape != sample && network.Tip().shape == Shape{model::Elements(sample)}) {
    network.Begin("reshape", layers);
    network.Emit(model::Reshape{}, sample);
  }
  RequireOutput(network, layers, sample, "end with 'dense: $values'");
}

// The engines for sparse input know no other form.
void RequireSparseForm(const model::Network& network, const Yaml& layers) {
  const std::vector<model::Operator>& ops = network.operators;
  const auto* function = ops.size() == 4 ? As<model::Activation>(ops[2]) : nullptr;
  if (function && function->function == model::Function::kRelu && As<model::Dense>(ops[1]) &&
      As<model::Dense>(ops[3]) && network.parameters.size() == 4) {
    return;
  }
  throw layers.Problem("sparse input needs the layers dense, relu and dense, both with a bias",
                       "see the workload xmc");
}

model::Network BuildNetwork(const Fields& top, const model::Data& data, Objective objective,
                            int64_t cut) {
  const bool tokens = objective == Objective::kNextToken;
  const Yaml& layers = top.Get("layers");
  NetworkBuilder network("model", "", top.Find("blocks"), cut);
  if (const Yaml* encoder = top.Find("encoder")) {
    network.AddInput(top.Get("input"), {data.source_tokens}, data.classes, true);
    network.AddLayers(*encoder, top.Scope());
    network.EndEncoder();
  }
  network.AddInput(top.Get("input"), data.shape, tokens ? data.classes : 0);
  network.AddLayers(layers, top.Scope());
  if (objective == Objective::kReconstruct) {
    EndInSample(network, layers, data.shape);
  } else if (tokens) {
    RequireOutput(network, layers, {data.shape[0], data.classes}, "end with 'dense: $vocabulary'");
  } else {
    RequireOutput(network, layers, {data.classes},
                  "end with a vector and 'dense: $classes', which follows the data or 'classes'");
  }
  model::Network built = std::move(network).Finish(layers);
  if (data.kind == model::DataKind::kSparse) RequireSparseForm(built, layers);
  return built;
}

model::Network BuildGenerator(const Fields& top, const Shape& sample, int64_t cut) {
  const Yaml& layers = top.Get("generator");
  NetworkBuilder generator("generator", "generator.", top.Find("blocks"), cut);
  generator.AddInput(top.Get("noise"), {top.Integer("noise")});
  generator.AddLayers(layers, top.Scope());
  EndInSample(generator, layers, sample);
  return std::move(generator).Finish(layers);
}

model::Network BuildDiscriminator(const Fields& top, const Shape& sample, int64_t cut) {
  const Yaml& layers = top.Get("discriminator");
  NetworkBuilder discriminator("discriminator", "discriminator.", top.Find("blocks"), cut);
  discriminator.AddInput(top.Get("input"), sample);
  discriminator.AddLayers(layers, top.Scope());
  const std::string advice = "end with 'dense: 1' and 'sigmoid'";
  RequireOutput(discriminator, layers, {1}, advice);
  const auto* last = As<model::Activation>(discriminator.Tip());
  if (!last || last->function != model::Function::kSigmoid) {
    throw layers.Problem("the discriminator must give a probability", advice);
  }
  return std::move(discriminator).Finish(layers);
}

}  // namespace

std::vector<model::Network> BuildNetworks(const Fields& top, const model::Data& data,
                                          Objective objective, int64_t cut) {
  std::vector<model::Network> networks;
  if (objective == Objective::kAdversarial) {
    networks.push_back(BuildGenerator(top, data.shape, cut));
    networks.push_back(BuildDiscriminator(top, data.shape, cut));
  } else {
    networks.push_back(BuildNetwork(top, data, objective, cut));
  }
  std::ranges::for_each(networks, model::MarkBlocks);
  return networks;
}

}  // namespace trainbench::catalog
