#include "common/catalog/catalog.h"

#include <string_view>

#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/base/ranges.h"
#include "common/base/text.h"

namespace trainbench::catalog {
namespace {

// Raise it only when the same description comes to mean other work, since it separates all new runs
// from all stored ones.
constexpr int kWorkHashVersion = 1;

const std::map<std::string, std::string_view>& BundledFiles() {
  static const std::map<std::string, std::string_view> files = {
#include "bundled_workloads.inc"
  };
  return files;
}

}  // namespace

std::vector<std::string> BundledNames() { return KeysOf(BundledFiles()); }

Description Bundled(const std::string& name) {
  const auto found = BundledFiles().find(Lowercase(name));
  if (found == BundledFiles().end()) throw UnknownNameError("workload", name, BundledNames());
  return {found->first, std::string(found->second)};
}

ImageShape WantedImage(const model::Model& model) {
  if (model.data.kind != model::DataKind::kImages) {
    throw InputError("this workload does not read images, so it trains only on synthetic data",
                     "leave out --data, or choose an image workload such as cnn-mnist");
  }
  return {model.data.shape[0], model.data.shape[1], model.data.shape[2]};
}

int64_t WantedLength(const model::Model& model) {
  if (model.data.source_tokens > 0) {
    throw InputError("this workload translates, and a file of tokens has no pairs of sentences",
                     "leave out --data, or choose a language model such as llama-small");
  }
  return model.data.shape[0];
}

std::string WorkHash(const model::Model& model, const std::string& data_fingerprint,
                     const std::string& task) {
  model::Model work = model;
  work.data.test_samples = 0;
  if (data_fingerprint != "synthetic") work.data.train_samples = 0;
  return Sha256()
      .Add(Concat(R"({"data":")", data_fingerprint, R"(","model":)", model::CanonicalJson(work),
                  R"(,"task":")", task, R"(","version":)", kWorkHashVersion, "}"))
      .Hex()
      .substr(0, 16);
}

}  // namespace trainbench::catalog
