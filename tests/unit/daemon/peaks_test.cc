#include <gtest/gtest.h>

#include "agent/daemon/data_sheets.h"
#include "agent/daemon/products.h"

namespace trainbench::agent {
namespace {

TEST(DataSheetTest, TellsCardsWithLikeNamesApart) {
  const std::map<std::string, double> teraflops = {{"NVIDIA H100 80GB HBM3", 989},
                                                   {"NVIDIA H100 PCIe", 756},
                                                   {"NVIDIA H100 NVL", 835},
                                                   {"NVIDIA H200", 989},
                                                   {"NVIDIA B200", 2250},
                                                   {"NVIDIA GB200", 2500},
                                                   {"NVIDIA L4", 121},
                                                   {"NVIDIA L40S", 362},
                                                   {"A100-SXM4-40GB", 312},
                                                   {"NVIDIA A100 80GB PCIe", 312},
                                                   {"Tesla T4", 65},
                                                   {"NVIDIA GeForce RTX 4090", 165.2}};
  for (const auto& [name, peak] : teraflops)
    EXPECT_EQ(DataSheetPeak(name, "fp16"), peak * 1e12) << name;
}

TEST(DataSheetTest, GuessesNothing) {
  for (const char* name :
       {"NVIDIA H20", "NVIDIA H200 NVL", "NVIDIA GH200 480GB", "NVIDIA L40", "NVIDIA L4-24Q",
        "GRID A100-4C", "NVIDIA H100 80GB HBM3 MIG 3g.40gb", "NVIDIA GeForce RTX 4090 Laptop GPU",
        "NVIDIA GeForce RTX 4090 D", "NVIDIA GeForce RTX 3090 Ti", "NVIDIA T400", ""}) {
    EXPECT_EQ(DataSheetPeak(name, "fp16"), std::nullopt) << name;
  }
  EXPECT_EQ(DataSheetPeak("Tesla V100-PCIE-16GB", "fp32"), std::nullopt);
  EXPECT_EQ(DataSheetPeak("Tesla T4", "bf16"), std::nullopt);
  EXPECT_EQ(DataSheetPeak("NVIDIA H200", "fp64"), std::nullopt);
}

TypeShares SharesOf(const std::string& precision, const std::map<std::string, double>& metrics) {
  ProductTypes types;
  v1::WorkerEvent event;
  event.mutable_started()->set_precision(precision);
  types.Note(event);
  for (const auto& [name, value] : metrics) {
    event.mutable_metric()->set_name(name);
    event.mutable_metric()->set_value(value);
    types.Note(event);
  }
  return types.Shares();
}

TEST(ProductTypesTest, AreThoseReallyUsed) {
  EXPECT_EQ(SharesOf("fp32", {}), (TypeShares{{"fp32", 1}}));
  EXPECT_EQ(SharesOf("fp32", {{"cudnn_share", 0.75}}),
            (TypeShares{{"fp32", 0.25}, {"tf32", 0.75}}));
  EXPECT_EQ(SharesOf("ieee", {{"cudnn_share", 0.75}}), (TypeShares{{"fp32", 1}}));
  EXPECT_EQ(SharesOf("bf16+fp16", {{"cudnn_share", 0.75}}), (TypeShares{{"bf16", 1}}));
  EXPECT_EQ(SharesOf("fp32", {{"products:bf16", 0.995}, {"products:fp32", 0.005}}),
            (TypeShares{{"bf16", 0.995}}));
  EXPECT_EQ(SharesOf("", {}), TypeShares());
}

TEST(MixedPeakTest, AddsTimesAndNeedsEveryPart) {
  const auto peak_of = [](const std::string& type) {
    return type == "fp32"   ? KnownPeak(50, kMeasured)
           : type == "tf32" ? KnownPeak(200, kDataSheet)
                            : UnknownPeak("none");
  };
  const v1::Peak peak = MixedPeak({{"fp32", 0.5}, {"tf32", 0.5}}, peak_of);
  EXPECT_DOUBLE_EQ(peak.flops_per_s(), 80);
  EXPECT_EQ(peak.source(), "data sheet and measured");
  EXPECT_FALSE(MixedPeak({{"fp32", 0.5}, {"int8", 0.5}}, peak_of).has_flops_per_s());
  EXPECT_FALSE(MixedPeak({}, peak_of).has_flops_per_s());
}

}  // namespace
}  // namespace trainbench::agent
