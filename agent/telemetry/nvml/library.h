#pragma once

#include <dlfcn.h>

#include <array>
#include <string>
#include <type_traits>

#include "agent/telemetry/nvml/abi.h"
#include "common/base/text.h"

// Names a function of abi.h, so that the compiler checks the arguments of the call.
#define NVML(name) \
  ::trainbench::telemetry::Symbol<decltype(::trainbench::telemetry::nvml_abi::name)> { #name }

namespace trainbench::telemetry {

template <typename Signature>
struct Symbol {
  const char* name;
};

// A library of NVIDIA's driver. It is never unloaded, because the driver's threads may outlive us.
class Library {
 public:
  explicit Library(const std::string& name)
      : handle_(dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) {}

  bool Loaded() const { return handle_ != nullptr; }

  template <typename Signature>
  Signature* Find(Symbol<Signature> symbol) const {
    return Loaded() ? reinterpret_cast<Signature*>(dlsym(handle_, symbol.name)) : nullptr;
  }

  template <typename... Parameters>
  int operator()(Symbol<int(Parameters...)> symbol,
                 std::type_identity_t<Parameters>... arguments) const {
    const auto call = Find(symbol);
    return call == nullptr ? nvml_abi::kFunctionNotFound : call(arguments...);
  }

 private:
  void* handle_;
};

// A GPU or a MIG instance, as NVML knows it.
struct NvmlDevice {
  Library nvml;
  void* handle = nullptr;
  int status = nvml_abi::kSuccess;  // If the device was not found, every call fails so.

  // Calls a function whose first parameter is a device.
  template <typename... Parameters>
  int operator()(Symbol<int(void*, Parameters...)> symbol,
                 std::type_identity_t<Parameters>... arguments) const {
    return status == nvml_abi::kSuccess ? nvml(symbol, handle, arguments...) : status;
  }

  // Returns "" if it cannot be read.
  std::string Text(Symbol<int(void*, char*, unsigned)> symbol) const {
    std::array<char, 96> text{};
    if ((*this)(symbol, text.data(), text.size()) != nvml_abi::kSuccess) return "";
    return ValidUtf8(Trim(text.data()));
  }

  // Returns the GPU that a MIG instance is part of, or else this one.
  NvmlDevice Whole() const {
    void* whole = nullptr;
    const int found = (*this)(NVML(nvmlDeviceGetDeviceHandleFromMigDeviceHandle), &whole);
    return found == nvml_abi::kSuccess ? NvmlDevice{nvml, whole} : *this;
  }

  bool IsDivided() const {
    unsigned divided = 0, pending = 0;
    return (*this)(NVML(nvmlDeviceGetMigMode), &divided, &pending) == nvml_abi::kSuccess &&
           divided != 0;
  }

  bool InVirtualMachine() const {
    int mode = 0;
    return (*this)(NVML(nvmlDeviceGetVirtualizationMode), &mode) == nvml_abi::kSuccess &&
           (mode == nvml_abi::kPassThrough || mode == nvml_abi::kVirtualGpu);
  }
};

inline std::string ExplainStatus(const Library& nvml, int status) {
  const auto text = nvml.Find(NVML(nvmlErrorString));
  return "NVML reports: " + (text == nullptr ? Concat("error ", status) : text(status));
}

}  // namespace trainbench::telemetry
