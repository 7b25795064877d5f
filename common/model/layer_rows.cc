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

template <typename Layer>
std::string InWords(const Layer& it, const Operator& op) {
  const char* type = Name(op.operation);
  if constexpr (OneOf<Layer, Input>) {
    return it.source ? "source input" : type;
  } else if constexpr (OneOf<Layer, Dense>) {
    return Concat("dense, ", it.units, " units", it.bias ? "" : ", no bias");
  } else if constexpr (OneOf<Layer, GatedDense>) {
    return Concat("gated dense, ", it.units, " units, ", Name(it.function),
                  it.bias ? "" : ", no bias");
  } else if constexpr (OneOf<Layer, Conv>) {
    return Concat(type, Window(it.kernel, it.stride, it.pad), ", ", it.filters, " filters",
                  it.bias ? "" : ", no bias");
  } else if constexpr (OneOf<Layer, MaxPool>) {
    return type + Window(it.kernel, it.stride, it.pad);
  } else if constexpr (OneOf<Layer, AvgPool>) {
    return type + Window(it.kernel, it.stride, 0);
  } else if constexpr (OneOf<Layer, Dropout>) {
    return Concat("dropout ", it.rate);
  } else if constexpr (OneOf<Layer, Activation>) {
    return Concat(Name(it.function), it.slope != 0 ? Concat(" ", it.slope) : "");
  } else if constexpr (OneOf<Layer, Embedding>) {
    return Concat("embedding of ", it.vocabulary, " tokens");
  } else if constexpr (OneOf<Layer, Positions>) {
    return it.learned ? "learned positions" : "sinusoidal positions";
  } else if constexpr (OneOf<Layer, Recurrent>) {
    return Concat("recurrent, ", it.layers, " x ", it.units, " ", Name(it.cell), " cells");
  } else if constexpr (OneOf<Layer, Attention>) {
    return Concat(it.causal ? "causal " : "", op.inputs.size() > 1 ? "cross" : "self",
                  "-attention, ", Counted(it.heads, "head"),
                  it.dropout > 0 ? Concat(", dropout ", it.dropout) : "");
  } else if constexpr (OneOf<Layer, GroupedAttention>) {
    return Concat("causal attention, ", Counted(it.heads, "head"), " of ", it.head_size, ", ",
                  Counted(it.key_heads, "key head"), it.frequencies.empty() ? "" : ", rotary",
                  it.norm_epsilon > 0 ? ", QK norm" : "",
                  it.window > 0 ? Concat(", window ", it.window) : "",
                  it.dropout > 0 ? Concat(", dropout ", it.dropout) : "");
  } else if constexpr (OneOf<Layer, Select>) {
    return Concat("select step ", it.step);
  } else {
    static_assert(OneOf<Layer, AdaptiveAvgPool, BatchNorm, LayerNorm, RmsNorm, ClassToken, Add,
                        Concatenate, Reshape, Transpose>,
                  "describe the new layer");
    return type;
  }
}

}  // namespace

std::vector<LayerRow> LayerRows(const Model& model) {
  std::vector<LayerRow> rows;
  for (const Network& network : model.networks) {
    std::set<int> counted;
    for (const Operator& op : network.operators) {
      const auto in_words = [&](const auto& layer) { return InWords(layer, op); };
      LayerRow row{network.name, op.name, std::visit(in_words, op.operation), op.shape};
      row.macs = Macs(model.data, network, op);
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
