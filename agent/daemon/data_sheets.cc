#include "agent/daemon/data_sheets.h"

#include <algorithm>
#include <array>
#include <vector>

namespace trainbench::agent {
namespace {

constexpr std::array<std::string_view, 5> kTypes = {"fp32", "tf32", "bf16", "fp16", "fp8"};
constexpr double kUnknown = 0;

struct DataSheet {
  std::vector<std::string_view> names;
  std::array<double, kTypes.size()> teraflops;
};

// The figures are those that llm.c, torchtitan and stas00/ml-engineering quote. A GPU without TF32
// computes in fp32 where it is allowed TF32.
const std::vector<DataSheet>& DataSheets() {
  static const std::vector<DataSheet> kSheets = {
      {{"V100-SXM2-16GB", "V100-SXM2-32GB"}, {15.7, 15.7, kUnknown, 125, kUnknown}},
      {{"V100-PCIE-16GB", "V100-PCIE-32GB"}, {kUnknown, kUnknown, kUnknown, 112, kUnknown}},
      {{"T4"}, {8.1, 8.1, kUnknown, 65, kUnknown}},
      {{"A100-SXM4-40GB", "A100-SXM4-80GB", "A100-PCIE-40GB", "A100 80GB PCIe"},
       {19.5, 156, 312, 312, kUnknown}},
      {{"H100 80GB HBM3", "H200"}, {67, 494.5, 989, 989, 1979}},
      {{"H100 PCIe"}, {51, 378, 756, 756, 1513}},
      {{"H100 NVL"}, {60, 417.5, 835, 835, 1670}},
      {{"B200"}, {80, 1125, 2250, 2250, 4500}},
      {{"GB200"}, {80, 1250, 2500, 2500, 5000}},
      {{"L4"}, {30.3, 60, 121, 121, 242.5}},
      {{"L40S"}, {91.6, 183, 362, 362, 733}},
      {{"GeForce RTX 3090"}, {35.6, 35.6, 71.2, 71.2, kUnknown}},
      {{"GeForce RTX 4090"}, {82.6, 82.6, 165.2, 165.2, 330.3}}};
  return kSheets;
}

}  // namespace

std::optional<double> DataSheetPeak(std::string_view gpu_name, std::string_view type) {
  // Drivers differ in these.
  for (const std::string_view brand : {"NVIDIA ", "Tesla "}) {
    if (gpu_name.starts_with(brand)) gpu_name.remove_prefix(brand.size());
  }
  const size_t column = std::ranges::find(kTypes, type) - kTypes.begin();
  if (column == kTypes.size()) return std::nullopt;
  for (const DataSheet& sheet : DataSheets()) {
    if (std::ranges::count(sheet.names, gpu_name) > 0 && sheet.teraflops[column] != kUnknown)
      return sheet.teraflops[column] * 1e12;
  }
  return std::nullopt;
}

}  // namespace trainbench::agent
