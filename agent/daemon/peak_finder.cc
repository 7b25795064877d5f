#include "agent/daemon/peak_finder.h"

#include <set>

#include "agent/daemon/data_sheets.h"
#include "common/base/text.h"
#include "common/protocol/run_spec.h"

namespace trainbench::agent {
namespace {

// Loading LibTorch from a cold network filesystem is most of it.
constexpr double kMostSeconds = 120;

// CPUs are measured all together, since one rank's would reach a higher clock alone.
telemetry::Placement AllCpus(const std::vector<telemetry::Placement>& placements) {
  std::set<uint32_t> cpus;
  for (const telemetry::Placement& place : placements)
    cpus.insert(place.cpus.begin(), place.cpus.end());
  return {.cpus = {cpus.begin(), cpus.end()}};
}

}  // namespace

PeakFinder::PeakFinder(const Context& context, const v1::RunSpec& run, const v1::Prepared& prepared,
                       const std::vector<telemetry::Placement>& placements, Emit emit,
                       std::function<void()> changed)
    : context_(context),
      device_(DeviceOf(run).value_or(run::Device::kCpu)),
      workload_counts_flops_(run.has_model() && prepared.has_flops_per_sample()),
      emit_(std::move(emit)),
      changed_(std::move(changed)) {
  const telemetry::Placement all = AllCpus(placements);
  for (int i = 0; i < prepared.ranks_size(); ++i) {
    ranks_[prepared.ranks(i).rank()] = {.place = OnGpu(run) ? placements[i] : all,
                                        .device_name = prepared.ranks(i).device_name()};
  }
  if (device_ != run::Device::kCpu) return;
  share_of_place_ = 1.0 / ranks_.size();
  // The measurement counts only the time in which the threads were let run.
  if (const v1::Node& node = context.hello.node(); node.has_cpu_quota())
    share_of_place_ *= std::min(1.0, node.cpu_quota() / all.cpus.size());
}

void PeakFinder::Pass(v1::RunEvent event) {
  LocalRank& rank = ranks_.at(event.rank());
  rank.types.Note(event.worker());
  if (const std::string& name = event.worker().started().device_name(); !name.empty())
    rank.device_name = name;
  if (!event.has_rank_ended()) return emit_(std::move(event));
  rank.end = std::move(event);
  if (stopped_ || !HasMfu(rank)) return Stop("another rank has no MFU");
  if (std::ranges::any_of(ranks_, [](const auto& it) { return !it.second.end; })) return;
  deadline_ = context_.loop.After(
      kMostSeconds, [this] { Stop(Concat("that took more than ", kMostSeconds, " s")); });
  Continue();
}

void PeakFinder::Stop(const std::string& why) {
  if (!stopped_) stopped_ = why;
  for (const auto& [key, probe] : probes_) probe->Stop(*stopped_);
  SendEnds();
}

bool PeakFinder::Busy() const {
  return std::ranges::any_of(probes_, [](const auto& it) { return it.second->Busy(); });
}

// All GPUs are measured at once, in one type after another.
void PeakFinder::Continue() {
  if (stopped_ || Busy()) return;
  for (const auto& [number, rank] : ranks_) {
    for (const auto& [type, share] : rank.types.Shares()) {
      if (FromDataSheet(rank, type)) continue;
      std::unique_ptr<PeakProbe>& probe = probes_[{type, rank.place.gpu_uuid}];
      if (!probe) {
        probe = std::make_unique<PeakProbe>(context_, device_, rank.place, type, [this] {
          Continue();
          changed_();
        });
      }
      if (probe->Busy()) break;
    }
  }
  if (!Busy()) SendEnds();
}

void PeakFinder::SendEnds() {
  for (auto& [number, rank] : ranks_) {
    if (!rank.end) continue;
    v1::RankEnded& ended = *rank.end->mutable_rank_ended();
    if (HasMfu(rank)) {
      *ended.mutable_peak() = MixedPeak(
          rank.types.Shares(), [&](const std::string& type) { return PeakOf(rank, type); });
    }
    emit_(*std::exchange(rank.end, std::nullopt));
  }
}

bool PeakFinder::HasMfu(const LocalRank& rank) const {
  const v1::RankEnded& ended = rank.end->rank_ended();
  return ended.has_finished() &&
         (workload_counts_flops_ || ended.finished().has_flops_per_sample());
}

std::optional<double> PeakFinder::FromDataSheet(const LocalRank& rank,
                                                const std::string& type) const {
  const bool whole_gpu = run::IsGpu(device_) && !rank.place.gpu_uuid.starts_with("MIG-") &&
                         !Environment("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
  return whole_gpu ? DataSheetPeak(rank.device_name, type) : std::nullopt;
}

v1::Peak PeakFinder::PeakOf(const LocalRank& rank, const std::string& type) const {
  if (const auto stated = FromDataSheet(rank, type)) return KnownPeak(*stated, kDataSheet);
  const auto found = probes_.find({type, rank.place.gpu_uuid});
  if (found == probes_.end()) return NotMeasured(stopped_.value());
  v1::Peak peak = found->second->Result();
  if (peak.has_flops_per_s()) peak.set_flops_per_s(peak.flops_per_s() * share_of_place_);
  return peak;
}

}  // namespace trainbench::agent
