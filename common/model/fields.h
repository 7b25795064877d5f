// Lists a struct's fields once, for code that reads or writes all of them as JSON.
#pragma once

#include <nlohmann/json.hpp>
#include <type_traits>

#define TRAINBENCH_VISIT_FIELD(name) visit(#name, object.name);

// Defines ForEachField(object, visit), which calls visit(name, field) for each field of a Type.
// The structured binding makes a list that lacks a field fail to compile.
#define TRAINBENCH_FIELDS(Type, ...)                                               \
  template <typename T, typename Visit>                                            \
    requires std::is_same_v<std::remove_const_t<T>, Type>                          \
  void ForEachField(T& object, const Visit& visit) {                               \
    [[maybe_unused]] const auto& [__VA_ARGS__] = object;                           \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(TRAINBENCH_VISIT_FIELD, __VA_ARGS__)) \
  }
