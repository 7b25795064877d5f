#include "coordinator/client/analysis/published.h"

#include <cmath>
#include <ranges>

#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

struct Rate {
  const char* hardware;
  const char* precision;
  int64_t tokens_per_s_per_device;
  const char* source;
};

struct PublishedModel {
  const char* name;
  int64_t length;
  double parameters;
  double flops_per_token;  // In training, with all of the attention.
  std::vector<Rate> rates;
};

// Each rate is the tokens that its source states, over the time that it states.
const std::vector<PublishedModel>& PublishedModels() {
  static const std::vector<PublishedModel> kModels = {
      {"GPT-2 124M",
       1024,
       124'439'808,
       854'438'400,
       {{"8 A100 80 GB SXM", "bf16", 218'000, "karpathy/llm.c, scripts/run_gpt2_124M.sh"},
        {"1 A100", "bf16", 135'600, "karpathy/nanoGPT, transformer_sizing.ipynb"},
        {"8 A100 40 GB", "bf16", 107'000, "karpathy/nanoGPT, README.md (about 4 days)"}}},
      {"GPT-2 124M",
       64,
       124'439'808,
       748'270'080,
       {{"M3 Max CPU, 8 threads", "fp32", 197, "karpathy/llm.c, README.md"}}},
      {"GPT-2 350M",
       1024,
       354'823'168,
       2'422'708'224,
       {{"8 A100 80 GB SXM", "bf16", 79'900, "karpathy/llm.c, scripts/run_gpt2_350M.sh"}}},
      {"GPT-2 1558M",
       1024,
       1'557'611'200,
       10'273'545'600,
       {{"8 H100 SXM", "bf16", 46'800, "karpathy/llm.c, scripts/run_gpt2_1558M.sh"}}}};
  return kModels;
}

bool Trains(const CaseRow& row, const PublishedModel& model) {
  // The sources themselves pad the vocabulary, and nanoGPT drops the biases.
  const auto is_near = [](std::optional<int64_t> count, double wanted) {
    return count && std::abs(*count / wanted - 1) < 0.002;
  };
  return row.tokens_per_s && row.sequence_length == model.length &&
         is_near(row.param_count, model.parameters) &&
         is_near(row.flops_per_sample, model.flops_per_token * model.length);
}

}  // namespace

std::vector<Section> PublishedRates(const CaseList& cases) {
  constexpr size_t kMostCases = 8;
  const CaseIds ids(cases);
  std::vector<Section> sections;
  for (const PublishedModel& model : PublishedModels()) {
    const CaseList own = Where(cases, [&](const CaseRow& row) { return Trains(row, model); });
    if (own.empty()) continue;
    Table table{{"source", "hardware", "precision", "tokens/s per device"}};
    for (const CaseRow* row : own | std::views::take(kMostCases)) {
      const std::string hardware =
          OnCpu(*row) ? Concat("CPU, ", Counted(row->threads.value_or(1), "thread"),
                               row->ranks > 1 ? " for each rank" : "")
                      : Concat(row->ranks, ' ', row->device_name);
      table.rows.push_back({ids.Of(row), hardware,
                            row->product_type ? row->product_type : row->precision,
                            *row->tokens_per_s / row->ranks});
    }
    for (const Rate& rate : model.rates) {
      table.rows.push_back({rate.source, rate.hardware, rate.precision,
                            static_cast<double>(rate.tokens_per_s_per_device)});
    }
    sections.push_back({Concat("Published rates of ", model.name, " at length ", model.length,
                               "\nnot ranked: they are their authors' figures, at their own batch "
                               "and without dropout"),
                        std::move(table)});
  }
  return sections;
}

}  // namespace trainbench::analysis
