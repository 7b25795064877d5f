#include "coordinator/client/commands/expectations.h"

#include "common/base/quantities.h"
#include "common/base/ranges.h"
#include "common/base/text.h"
#include "common/catalog/yaml.h"

namespace trainbench::cli {
namespace {

using catalog::Yaml;

double Rate(const Yaml& value) {
  const std::string& text = value.Text();
  double rate = 0;
  try {
    rate = ParseAmount(value.Key(), text);
  } catch (const InputError& error) {
    throw value.Problem(error.what());
  }
  // Every device would pass a figure whose prefix was forgotten.
  if (rate < 1e6)
    throw value.Problem(value.Key() + " is in FLOP/s or bytes/s, so " + text + " is too small",
                        "write it as " + text + "G or " + text + "T");
  return rate;
}

analysis::Expectation ReadEntry(const Yaml& entry) {
  const char *cpu = Name(run::Device::kCpu), *gpu = Name(run::Device::kCuda);
  entry.AllowOnly("key", {"hardware", "partition", "gpus", cpu, gpu, "link"});
  analysis::Expectation wanted;
  for (const Yaml& value : entry.Entries()) {
    const std::string& key = value.Key();
    if (key == "hardware") wanted.hardware = value.Text();
    if (key == "partition") wanted.partition = value.Text();
    if (key == "link") wanted.link = Rate(value);
    if (key == "gpus") wanted.gpus = ParseNumber<uint16_t>(value.Text());
    if (key == "gpus" && !wanted.gpus) {
      throw value.Problem("gpus cannot be '" + value.Text() + "'", "give a whole number");
    }
    const std::optional<run::Device> device = FromName<run::Device>(key);
    if (!device) continue;
    value.AllowOnly("test", run::IsGpu(device) ? Words{"matmul", "memory", "transfer"}
                                               : Words{"matmul", "memory"});
    for (const Yaml& test : value.Entries()) wanted.rates[{*device, test.Key()}] = Rate(test);
  }
  if (!wanted.gpus && !wanted.link && wanted.rates.empty())
    throw entry.Problem("this entry expects nothing",
                        Concat("add gpus, ", cpu, ", ", gpu, " or link"));
  return wanted;
}

}  // namespace

std::vector<analysis::Expectation> ReadExpectations(const std::filesystem::path& file) {
  const Yaml root = Yaml::Parse(file.string(), catalog::ReadYamlFile(file));
  return Mapped(root.IsList() ? root.Items() : std::vector{root}, ReadEntry);
}

}  // namespace trainbench::cli
