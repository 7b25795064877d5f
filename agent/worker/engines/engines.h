// The engines, as the rest of the worker sees them: without a header of their libraries. Each
// Open() sets the process up for a spec, which must outlive the result.
#pragma once

#include "agent/worker/engine.h"

namespace trainbench::worker {

namespace libtorch {
WorkerInfo Describe();
// Throws kUnsupported if the spec's device does not work.
std::unique_ptr<Framework> Open(const Spec& spec);
}  // namespace libtorch

namespace native {
std::unique_ptr<Framework> Open(const Spec& spec);
}  // namespace native

// SLIDE (Chen et al., 2020): each sample trains only the labels that hash tables pick for it.
namespace slide {
std::unique_ptr<Framework> Open(const Spec& spec);
}  // namespace slide

}  // namespace trainbench::worker
