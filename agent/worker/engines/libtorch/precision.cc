#include "agent/worker/engines/libtorch/precision.h"

#include <ATen/autocast_mode.h>

namespace trainbench::worker::libtorch {

std::optional<at::ScalarType> LowType(const Spec& spec) {
  if (spec.precision == "bf16") return at::kBFloat16;
  if (spec.precision == "fp16") return at::kHalf;
  return std::nullopt;
}

Autocast::Autocast(at::DeviceType device, std::optional<at::ScalarType> type, bool cache)
    : device_(device), on_(type) {
  if (!on_) return;
  at::autocast::set_autocast_dtype(device, *type);
  at::autocast::set_autocast_cache_enabled(cache);
  at::autocast::set_autocast_enabled(device, true);
}

Autocast::~Autocast() {
  if (!on_) return;
  at::autocast::set_autocast_enabled(device_, false);
  at::autocast::clear_cache();
}

}  // namespace trainbench::worker::libtorch
