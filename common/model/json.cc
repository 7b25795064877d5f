#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "common/base/error.h"
#include "common/model/fields.h"
#include "common/model/model.h"
#include "common/model/names.h"

namespace trainbench::model {
namespace {

using Json = nlohmann::json;

TRAINBENCH_FIELDS(Input, source)
TRAINBENCH_FIELDS(Dense, units, bias)
TRAINBENCH_FIELDS(GatedDense, units, bias, function)
TRAINBENCH_FIELDS(Conv, filters, kernel, stride, pad, bias)
TRAINBENCH_FIELDS(MaxPool, kernel, stride, pad)
TRAINBENCH_FIELDS(AvgPool, kernel, stride)
TRAINBENCH_FIELDS(AdaptiveAvgPool, size)
TRAINBENCH_FIELDS(BatchNorm, epsilon, momentum)
TRAINBENCH_FIELDS(LayerNorm, epsilon)
TRAINBENCH_FIELDS(RmsNorm, epsilon)
TRAINBENCH_FIELDS(Dropout, rate)
TRAINBENCH_FIELDS(Activation, function, slope)
TRAINBENCH_FIELDS(Embedding, vocabulary, width, padding)
TRAINBENCH_FIELDS(Positions, learned)
TRAINBENCH_FIELDS(Recurrent, cell, units, layers)
TRAINBENCH_FIELDS(Attention, heads, causal, dropout, scale)
TRAINBENCH_FIELDS(GroupedAttention, heads, key_heads, head_size, window, input_bias, output_bias,
                  dropout, norm_epsilon, frequencies, rotary_scale)
TRAINBENCH_FIELDS(Select, step)
TRAINBENCH_FIELDS(Operator, name, operation, inputs, parameters, shape, block)
TRAINBENCH_FIELDS(Parameter, name, shape, distribution, scale, sparsity)
TRAINBENCH_FIELDS(Network, name, operators, parameters)
TRAINBENCH_FIELDS(Data, kind, shape, classes, mean, deviation, source_tokens, random_prefix,
                  train_samples, test_samples, nonzeros)
TRAINBENCH_FIELDS(Sampling, hash, hashes, tables, active, rebuild)
TRAINBENCH_FIELDS(Optimizer, algorithm, learning_rate, momentum, beta1, beta2, decay, epsilon,
                  weight_decay, clip_norm)
TRAINBENCH_FIELDS(Model, summary, batch, data, objective, optimizer, networks, sampling,
                  test_interval)

template <typename T, typename Visit>
  requires std::is_empty_v<T>
void ForEachField(T& /*object*/, const Visit& /*visit*/) {}

template <typename T>
concept Scalar = std::is_arithmetic_v<T> || std::is_same_v<T, std::string>;
template <typename T>
concept List = std::is_same_v<T, std::vector<typename T::value_type>>;

enum class Defaults : uint8_t { kWrite, kOmit };

template <typename T>
Json Write(const T& value, Defaults defaults) {
  if constexpr (Scalar<T>) {
    return value;
  } else if constexpr (std::is_enum_v<T>) {
    return Name(value);
  } else if constexpr (List<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(Write(item, defaults));
    return list;
  } else {
    Json object = Json::object();
    ForEachField(value, [&]<typename Field>(const char* key, const Field& field) {
      if constexpr (OneOf<Field, Operation>) {
        object.update(std::visit([&](const auto& layer) { return Write(layer, defaults); }, field));
        object["type"] = Name(field);
      } else {
        object[key] = Write(field, defaults);
      }
    });
    if (defaults == Defaults::kWrite) return object;
    const T blank{};
    ForEachField(blank, [&]<typename Field>(const char* key, const Field& field) {
      if constexpr (!OneOf<Field, Operation>) {
        if (object[key] == Write(field, defaults)) object.erase(key);
      }
    });
    return object;
  }
}

Error NotAModel(const std::string& why) {
  return {"cannot read the lowered model: " + why, "install the same release on every node"};
}

size_t IndexOf(std::span<const char* const> names, const Json& json) {
  const auto found = std::ranges::find(names, json.get<std::string>());
  if (found == names.end()) throw NotAModel("unknown name " + json.dump());
  return found - names.begin();
}

template <size_t... kIndices>
Operation BlankOperation(size_t index, std::index_sequence<kIndices...> /*all*/) {
  return std::array{Operation(std::in_place_index<kIndices>)...}.at(index);
}

template <typename T>
void Read(const Json& json, T& value) {
  if constexpr (Scalar<T>) {
    json.get_to(value);
  } else if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(IndexOf(Names(value), json));
  } else if constexpr (List<T>) {
    for (const Json& item : json) Read(item, value.emplace_back());
  } else {
    ForEachField(value, [&]<typename Field>(const char* key, Field& field) {
      if constexpr (OneOf<Field, Operation>) {
        field = BlankOperation(IndexOf(kOperationNames, json.at("type")),
                               std::make_index_sequence<kOperationNames.size()>());
        std::visit([&](auto& layer) { Read(json, layer); }, field);
      } else if (json.contains(key)) {
        Read(json[key], field);
      }
    });
  }
}

// Engines follow these indices without checking them.
void CheckIndices(const Model& model) {
  if (model.networks.size() != (model.objective == Objective::kAdversarial ? 2 : 1)) {
    throw NotAModel("it has the wrong number of networks");
  }
  const auto all_below = [](const std::vector<int>& indices, size_t bound) {
    return std::ranges::all_of(indices, [&](int i) { return i >= 0 && std::cmp_less(i, bound); });
  };
  for (const Network& network : model.networks) {
    if (network.operators.empty()) throw NotAModel("a network is empty");
    for (size_t position = 0; const Operator& op : network.operators) {
      if (!all_below(op.inputs, position++) ||
          !all_below(op.parameters, network.parameters.size())) {
        throw NotAModel(op.name + " refers to something that does not exist");
      }
    }
  }
}

}  // namespace

std::string ToJson(const Model& model) {
  return Write(model, Defaults::kWrite).dump(-1, ' ', false, Json::error_handler_t::replace);
}

Model FromJson(std::string_view json) {
  Model model;
  try {
    Read(Json::parse(json), model);
  } catch (const Json::exception& error) {
    throw NotAModel(error.what());
  }
  CheckIndices(model);
  return model;
}

std::string CanonicalJson(const Model& model) {
  Model work = model;
  work.summary.clear();
  work.batch = 0;
  work.sampling = {};
  work.test_interval = 0;
  for (Network& network : work.networks) {
    network.name.clear();
    for (Operator& op : network.operators) {
      op.name.clear();
      op.block = 0;
    }
    for (Parameter& parameter : network.parameters) parameter.name.clear();
  }
  return Write(work, Defaults::kOmit).dump();
}

}  // namespace trainbench::model
