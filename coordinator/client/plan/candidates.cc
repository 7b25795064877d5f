#include "coordinator/client/plan/candidates.h"

#include <set>

#include "common/model/engine_limits.h"
#include "common/model/memory.h"
#include "coordinator/client/plan/exchanges.h"
#include "coordinator/client/request/earlier_campaign.h"
#include "coordinator/scheduler/lowered_models.h"

namespace trainbench::plan {
namespace {

using run::Shard;

// These stand for what a peak leaves out: the agent and the data, or CUDA's context and NCCL.
constexpr double kHostReserve = 256 << 20, kGpuReserve = 1536 << 20;
// Recomputation is tried where the smallest batch would need more than this share of the room.
constexpr double kTightShare = 0.7;

template <typename List, typename Value>
std::vector<Value> OrElse(const List& list, std::vector<Value> usual) {
  if (list.empty()) return usual;
  usual.clear();
  for (const Value& value : list) {
    if (std::ranges::count(usual, value) == 0) usual.push_back(value);
  }
  return usual;
}

uint64_t CeilingOf(uint64_t dividend, uint64_t divisor) { return (dividend - 1) / divisor + 1; }

class Crossing {
 public:
  Crossing(const Question& question, const Hardware& hardware)
      : open_(question.open), model_(question.subject.whole), hardware_(hardware) {}

  std::vector<Candidate> Of(v1::RunSpec spec) && {
    spec.set_device(Name(hardware_.device));
    const bool per_gpu = OnGpu(spec) && EngineTraitsOf(spec).several_ranks;
    std::set<uint32_t> rank_counts;
    for (const uint32_t ranks : OrElse(open_.ranks_per_node(), std::vector{0U}))
      rank_counts.insert(ranks > 0 ? ranks : per_gpu ? hardware_.gpus : 1);
    for (const uint32_t nodes : OrElse(open_.nodes(), std::vector{1U})) {
      for (const uint32_t ranks : rank_counts) {
        spec.set_nodes(nodes);
        spec.set_ranks_per_node(ranks);
        for (const uint32_t tensor : OrElse(open_.tensor_parallels(), std::vector{1U})) {
          spec.mutable_model()->set_tensor_parallel(tensor);
          AddLayouts(spec);
        }
      }
    }
    return std::move(found_);
  }

 private:
  void AddLayouts(v1::RunSpec spec) {
    for (const std::string& name : OrElse(open_.shards(), AllNames<Shard>())) {
      spec.mutable_model()->set_shard(name);
      const Shard shard = ConfigurationOf(spec).shard;
      const std::string refusal = RefusalOf(spec);
      const model::Layout layout = LayoutOf(spec);
      const bool differs = layout.shards > 1 && (shard != Shard::kHsdp || layout.replicas > 1);
      if (open_.shards().empty() && shard != Shard::kNone && !(differs && refusal.empty()))
        continue;
      if (refusal.empty()) {
        AddRecomputing(spec);
      } else {
        found_.push_back(
            {.hardware = &hardware_, .spec = WithBatch(spec, 0, 1), .why_not = refusal});
      }
    }
  }

  void AddRecomputing(v1::RunSpec spec) {
    for (const bool recompute : OrElse(open_.recomputes(), std::vector{false, true})) {
      spec.mutable_model()->set_recompute(recompute);
      if (recompute && open_.recomputes().empty() && !RefusalOf(spec).empty()) return;
      const size_t first = found_.size();
      AddBatches(spec);
      const auto has_room = [](const Candidate& it) {
        return it.room_bytes == 0 || it.estimated_bytes < kTightShare * it.room_bytes;
      };
      if (open_.recomputes().empty() && std::any_of(found_.begin() + first, found_.end(), has_room))
        return;
    }
  }

  void AddBatches(const v1::RunSpec& spec) {
    std::set<uint64_t> globals, micro_batches;
    bool seeks = false;
    for (const v1::Batch& batch : open_.batches()) {
      if (batch.has_global()) globals.insert(batch.global());
      if (batch.has_per_rank()) micro_batches.insert(batch.per_rank());
      seeks |= batch.max();
    }
    if (open_.batches().empty()) micro_batches = {static_cast<uint64_t>(model_.batch)};
    for (const uint64_t global : globals) AddSplits(spec, global, micro_batches);
    if (!globals.empty()) return;
    for (const uint32_t accumulate : OrElse(open_.accumulates(), std::vector{1U})) {
      for (const uint64_t batch : micro_batches) Add(WithBatch(spec, batch, accumulate));
      for (uint64_t batch = 1; seeks && batch <= kMostSoughtBatch; batch *= 2) {
        if (!micro_batches.contains(batch) && !Add(WithBatch(spec, batch, accumulate))) break;
      }
    }
  }

  // Splits each rank's share of a global batch into micro-batches.
  void AddSplits(v1::RunSpec spec, uint64_t global, const std::set<uint64_t>& micro_batches) {
    const uint64_t share = CeilingOf(global, DataParallelCount(spec));
    std::set<uint64_t, std::greater<>> counts(open_.accumulates().begin(),
                                              open_.accumulates().end());
    for (const uint64_t batch : micro_batches) counts.insert(CeilingOf(share, batch));
    const bool seeks = counts.empty();
    if (seeks) {
      counts = {1};
      // A rank with a smaller share must fill all its micro-batches too.
      const uint64_t most =
          std::min<uint64_t>(scheduler::FindOption("accumulate")->most,
                             std::max<uint64_t>(1, global / DataParallelCount(spec)));
      for (uint64_t batch = 1; batch < share && EngineTraitsOf(spec).full_recipe; batch *= 2)
        counts.insert(std::min(most, CeilingOf(share, batch)));
    }
    spec.mutable_model()->set_global_batch(std::min<uint64_t>(global, UINT32_MAX));
    for (const uint64_t count : counts) {
      spec.mutable_model()->set_accumulate(count);
      if (!Add(spec) && seeks) break;
    }
  }

  std::string RefusalOf(const v1::RunSpec& spec) const {
    if (OnGpu(spec) && spec.ranks_per_node() > hardware_.gpus)
      return Concat("a node has ", Counted(hardware_.gpus, "GPU"), ", and each rank needs one");
    const run::Configuration configuration = ConfigurationOf(spec);
    if (const auto refusal = model::Refusal(model_, configuration)) return refusal->what();
    const auto refusal = model::RefusalOfRanks(configuration, spec.nodes());
    return refusal ? refusal->what() : "";
  }

  // Returns whether it fits.
  bool Add(const v1::RunSpec& spec) {
    Candidate& it = found_.emplace_back(
        Candidate{.hardware = &hardware_, .spec = spec, .why_not = RefusalOf(spec)});
    const uint64_t parts = scheduler::PartsOfStep(spec);
    if (const uint32_t global = spec.model().global_batch(); global < parts) {
      it.why_not = Concat("a global batch of ", global, " cannot fill ", parts,
                          " micro-batches; raise it, or use fewer ranks or a lower --accumulate");
    } else if (global > INT32_MAX ||
               MicroBatchCount(spec) > scheduler::FindOption("accumulate")->most) {
      it.why_not = "its global batch is too large";
    }
    if (!it.why_not.empty()) return false;
    it.estimated_bytes = EstimatedBytes(model_, spec);
    it.room_bytes =
        OnGpu(spec) ? hardware_.gpu_bytes : 1.0 * hardware_.host_bytes / spec.ranks_per_node();
    JudgeMemory(it, it.estimated_bytes);
    return it.fits;
  }

  // --batch max ends here, since larger batches are hardly faster.
  static constexpr uint64_t kMostSoughtBatch = 4096;

  const v1::Sweep& open_;
  const model::Model& model_;
  const Hardware& hardware_;
  std::vector<Candidate> found_;
};

}  // namespace

std::vector<Candidate> CandidatesOf(const Question& question, const v1::RunSpec& setting,
                                    const Hardware& hardware) {
  return Crossing(question, hardware).Of(setting);
}

double EstimatedBytes(const model::Model& model, const v1::RunSpec& spec) {
  return model::EstimateMemory(model, scheduler::MicroBatch(spec), ConfigurationOf(spec),
                               spec.nodes())
      .peak;
}

void JudgeMemory(Candidate& candidate, double peak_bytes) {
  const double needed =
      model::kMemoryMargin * peak_bytes + (OnGpu(candidate.spec) ? kGpuReserve : kHostReserve);
  candidate.fits = candidate.room_bytes == 0 || needed <= candidate.room_bytes;
  if (candidate.fits) return;
  candidate.why_not =
      Concat(peak_bytes > candidate.room_bytes ? "it does not fit the "
                                               : "it leaves too little to spare of the ",
             FormatBytes(candidate.room_bytes), OnGpu(candidate.spec) ? " of a GPU" : " of a rank");
}

double MeanMicroBatch(const v1::RunSpec& spec) {
  return 1.0 * CeilingOf(spec.model().global_batch(), DataParallelCount(spec)) /
         MicroBatchCount(spec);
}

v1::RunSpec WithBatch(v1::RunSpec spec, uint64_t micro_batch, uint32_t accumulate) {
  spec.mutable_model()->set_accumulate(accumulate);
  spec.mutable_model()->set_global_batch(
      std::min<double>(1.0 * micro_batch * accumulate * DataParallelCount(spec), UINT32_MAX));
  return spec;
}

v1::Sweep SweepFor(const v1::RunSpec& spec, const Hardware& hardware) {
  v1::Sweep asked;
  asked.add_lengths();
  asked.set_python(spec.python());
  const uint64_t parts = scheduler::PartsOfStep(spec);
  if (spec.model().global_batch() % parts != 0)
    asked.add_batches()->set_global(spec.model().global_batch());
  v1::Sweep sweep = cli::SweepOfCase({spec}, asked);
  // Defaults would only make the printed command longer.
  for (const scheduler::RunOption* option : scheduler::SweepOptions()) {
    if (*option->spec_field != '\0' && option->column.axis != scheduler::Axis::kEngine &&
        scheduler::FieldValues(sweep, option->sweep_field) == Words{option->default_value})
      scheduler::ClearField(sweep, option->sweep_field);
  }
  if (!hardware.on.empty()) sweep.add_on(hardware.on);
  return sweep;
}

}  // namespace trainbench::plan
