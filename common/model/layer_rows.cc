// A model's layers in words, for `show`.
#include <set>

#include "common/base/text.h"
#include "common/model/model.h"
#include "common/model/names.h"

namespace trainbench::model {
namespace {

std::string Window(int64_t kernel, int64_t stride, int64_t pad) {
  return Concat(" ", kernel, "x", kernel, stride > 1 ? Concat(", stride ", stride) : "",
                pad > 0 ? Concat(", pad ", pad) : "");
}

std::string TypeInWords(const Operator& op) {
  std::string type = Name(op.operation);
  if (const auto* it = As<Input>(op)) return it->source ? "source input" : type;
  if (const auto* it = As<Dense>(op)) {
    return Concat("dense, ", it->units, " units", it->bias ? "" : ", no bias");
  }
  if (const auto* it = As<Conv>(op)) {
    return Concat(type, Window(it->kernel, it->stride, it->pad), ", ", it->filters, " filters",
                  it->bias ? "" : ", no bias");
  }
  if (const auto* it = As<MaxPool>(op)) return type + Window(it->kernel, it->stride, it->pad);
  if (const auto* it = As<AvgPool>(op)) return type + Window(it->kernel, it->stride, 0);
  if (const auto* it = As<Dropout>(op)) return Concat("dropout ", it->rate);
  if (const auto* it = As<Activation>(op)) {
    return Concat(Name(it->function), it->slope != 0 ? Concat(" ", it->slope) : "");
  }
  if (const auto* it = As<Embedding>(op)) return Concat("embedding of ", it->vocabulary, " tokens");
  if (const auto* it = As<Positions>(op)) {
    return it->learned ? "learned positions" : "sinusoidal positions";
  }
  if (const auto* it = As<Recurrent>(op)) {
    return Concat("recurrent, ", it->layers, " x ", it->units, " ", Name(it->cell), " cells");
  }
  if (const auto* it = As<Attention>(op)) {
    return Concat(it->causal ? "causal " : "", op.inputs.size() > 1 ? "cross" : "self",
                  "-attention, ", it->heads, it->heads == 1 ? " head" : " heads",
                  it->dropout > 0 ? Concat(", dropout ", it->dropout) : "");
  }
  if (const auto* it = As<Select>(op)) return Concat("select step ", it->step);
  return type;
}

}  // namespace

std::vector<LayerRow> LayerRows(const Model& model) {
  std::vector<LayerRow> rows;
  for (const Network& network : model.networks) {
    std::set<int> counted;
    for (const Operator& op : network.operators) {
      LayerRow row{network.name, op.name, TypeInWords(op),
                   op.shape,     0,       Macs(model.data, network, op)};
      for (const int index : op.parameters) {
        const Parameter& parameter = network.parameters[index];
        if (counted.insert(index).second) {
          row.parameters += Elements(parameter.shape);
          if (parameter.sparsity > 0) row.type += Concat(", sparsity ", parameter.sparsity);
        } else {
          row.type += ", tied to " + parameter.name;
        }
      }
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

}  // namespace trainbench::model
