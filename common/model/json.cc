#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <type_traits>
#include <utility>

#include "common/base/error.h"
#include "common/model/model.h"
#include "common/model/names.h"

namespace trainbench::model {
namespace {

using Json = nlohmann::json;

// Calls visit(key, member) for each field of T, so that reading and writing cannot drift apart.
template <typename T, typename Visit>
void ForEachField([[maybe_unused]] Visit visit) {
  if constexpr (std::is_same_v<T, Input>) {
    visit("source", &T::source);
  } else if constexpr (std::is_same_v<T, Dense>) {
    visit("units", &T::units), visit("bias", &T::bias);
  } else if constexpr (std::is_same_v<T, Conv>) {
    visit("filters", &T::filters), visit("kernel", &T::kernel), visit("stride", &T::stride);
    visit("pad", &T::pad), visit("bias", &T::bias);
  } else if constexpr (std::is_same_v<T, MaxPool>) {
    visit("kernel", &T::kernel), visit("stride", &T::stride), visit("pad", &T::pad);
  } else if constexpr (std::is_same_v<T, AvgPool>) {
    visit("kernel", &T::kernel), visit("stride", &T::stride);
  } else if constexpr (std::is_same_v<T, AdaptiveAvgPool>) {
    visit("size", &T::size);
  } else if constexpr (std::is_same_v<T, BatchNorm>) {
    visit("epsilon", &T::epsilon), visit("momentum", &T::momentum);
  } else if constexpr (std::is_same_v<T, LayerNorm>) {
    visit("epsilon", &T::epsilon);
  } else if constexpr (std::is_same_v<T, Dropout>) {
    visit("rate", &T::rate);
  } else if constexpr (std::is_same_v<T, Activation>) {
    visit("function", &T::function), visit("slope", &T::slope);
  } else if constexpr (std::is_same_v<T, Embedding>) {
    visit("vocabulary", &T::vocabulary), visit("width", &T::width);
  } else if constexpr (std::is_same_v<T, Positions>) {
    visit("learned", &T::learned);
  } else if constexpr (std::is_same_v<T, Recurrent>) {
    visit("cell", &T::cell), visit("units", &T::units), visit("layers", &T::layers);
  } else if constexpr (std::is_same_v<T, Attention>) {
    visit("heads", &T::heads), visit("causal", &T::causal), visit("dropout", &T::dropout);
  } else if constexpr (std::is_same_v<T, Select>) {
    visit("step", &T::step);
  } else if constexpr (std::is_same_v<T, Operator>) {
    visit("name", &T::name), visit("inputs", &T::inputs), visit("parameters", &T::parameters);
    visit("shape", &T::shape);
  } else if constexpr (std::is_same_v<T, Parameter>) {
    visit("name", &T::name), visit("shape", &T::shape), visit("distribution", &T::distribution);
    visit("scale", &T::scale), visit("sparsity", &T::sparsity);
  } else if constexpr (std::is_same_v<T, Network>) {
    visit("name", &T::name), visit("operators", &T::operators), visit("parameters", &T::parameters);
  } else if constexpr (std::is_same_v<T, Data>) {
    visit("kind", &T::kind), visit("shape", &T::shape), visit("classes", &T::classes);
    visit("mean", &T::mean), visit("deviation", &T::deviation);
    visit("source_tokens", &T::source_tokens), visit("random_prefix", &T::random_prefix);
    visit("train_samples", &T::train_samples), visit("test_samples", &T::test_samples);
    visit("nonzeros", &T::nonzeros);
  } else if constexpr (std::is_same_v<T, Sampling>) {
    visit("hash", &T::hash), visit("hashes", &T::hashes), visit("tables", &T::tables);
    visit("active", &T::active), visit("rebuild", &T::rebuild);
  } else if constexpr (std::is_same_v<T, Optimizer>) {
    visit("algorithm", &T::algorithm), visit("learning_rate", &T::learning_rate);
    visit("momentum", &T::momentum), visit("beta1", &T::beta1), visit("beta2", &T::beta2);
    visit("decay", &T::decay), visit("epsilon", &T::epsilon);
  } else if constexpr (std::is_same_v<T, Model>) {
    visit("summary", &T::summary), visit("batch", &T::batch), visit("data", &T::data);
    visit("objective", &T::objective), visit("optimizer", &T::optimizer);
    visit("networks", &T::networks), visit("sampling", &T::sampling);
    visit("test_interval", &T::test_interval);
  } else {
    static_assert(std::is_empty_v<T>, "list the fields of the new type here");
  }
}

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
    if constexpr (std::is_same_v<T, Operator>) {
      object = std::visit([&](const auto& kind) { return Write(kind, defaults); }, value.operation);
      object["type"] = Name(value.operation);
    }
    static const T blank{};
    ForEachField<T>([&](const char* key, auto member) {
      Json field = Write(value.*member, defaults);
      if (defaults == Defaults::kWrite || field != Write(blank.*member, defaults)) {
        object[key] = std::move(field);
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
    if constexpr (std::is_same_v<T, Operator>) {
      value.operation = BlankOperation(IndexOf(kOperationNames, json.at("type")),
                                       std::make_index_sequence<kOperationNames.size()>());
      std::visit([&](auto& kind) { Read(json, kind); }, value.operation);
    }
    ForEachField<T>([&](const char* key, auto member) {
      if (json.contains(key)) Read(json[key], value.*member);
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
    for (Operator& op : network.operators) op.name.clear();
    for (Parameter& parameter : network.parameters) parameter.name.clear();
  }
  return Write(work, Defaults::kOmit).dump();
}

}  // namespace trainbench::model
