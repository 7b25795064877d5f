#include "coordinator/client/analysis/advisor.h"

namespace trainbench::analysis {
namespace {

std::string OptionsText(const Changes& changes) {
  Words words;
  for (const auto& [name, value] : changes)
    words.push_back(Concat("--", name, value.starts_with('-') ? '=' : ' ', ShellWord(value)));
  return Join(words, " ");
}

// `id` is that of a case or a campaign.
std::string Like(const Text& id, const Changes& changes) {
  return Concat("trainbench run --like ", id, ' ', OptionsText(changes));
}

}  // namespace

Advisor::Advisor(const CaseList& cases, std::vector<store::DescriptionRow> descriptions,
                 const std::vector<store::HelloRow>& agents, Requests requests)
    : campaigns_(IndexBy(cases, &CaseRow::campaign_id)),
      agents_(agents),
      feasibility_(cases, std::move(descriptions)),
      requests_(std::move(requests)) {}

bool Advisor::CanRun(const Variant& variant) {
  const std::optional<Capacity> capacity = agents_.For(variant);
  return capacity && feasibility_.CanRun(variant, *capacity);
}

Advice Advisor::Offer(const Variant& variant, const Changes& changes) {
  const CaseRow& row = variant.Origin();
  if (!IsNew(variant) || !CanRun(variant)) return {};
  const bool grows = variant.Number(Axis::kRanks) > row.ranks;
  if (row.in_job && grows && !SlurmHasNodes(variant, changes, *row.partition)) return {};
  return Again(row, changes);
}

Advice Advisor::OfferAfterEditing(const Variant& variant, const Changes& changes) {
  return CanRun(variant) ? Again(variant.Origin(), changes, /*may_use_like=*/false) : Advice();
}

Advice Advisor::OfferOnGpu(const CaseRow& row) {
  const Variant variant = Variant(row).With(Axis::kDevice, CellOf(Device::kCuda));
  const Changes::value_type device = {"device", Name(Device::kCuda)};
  if (!IsNew(variant)) return {};
  if (!row.in_job && CanRun(variant)) return Again(row, {device});
  for (const auto& [partition, capacity] : agents_.GpuPartitionsFor(variant)) {
    const Changes changes = {device, {"slurm", partition}};
    if (feasibility_.CanRun(variant, capacity) && SlurmHasNodes(variant, changes, partition))
      return Again(row, changes);
  }
  return {};
}

Advice Advisor::Repeat(const CaseRow& row, const Changes& changes) {
  return agents_.For(Variant(row)) ? Again(row, changes) : Advice();
}

Advice Advisor::RepeatCampaign(const Text& campaign_id, const Changes& changes,
                               const std::function<bool(const CaseRow&)>& test) {
  const bool holds = std::ranges::all_of(campaigns_.at(campaign_id), [&](const CaseRow* row) {
    return row->samples_per_s && !row->site && !row->probe && test(*row) &&
           agents_.For(Variant(*row));
  });
  return holds && requests_.can_repeat(campaign_id) ? Advice{Like(campaign_id, changes)} : Advice();
}

Advice Advisor::Again(const CaseRow& row, const Changes& changes, bool may_use_like) const {
  if (row.probe) return {};  // Nobody means to train a plan's cut model.
  if (!row.site) {
    if (may_use_like && requests_.can_repeat(row.campaign_id)) return {Like(row.case_id, changes)};
    if (std::string command = requests_.spell_out(row, changes); !command.empty()) return {command};
  }
  return {.words = Concat("run it again", row.site ? " at " + *row.site : "", " with ",
                          OptionsText(changes))};
}

// Each question calls Slurm, so those about jobs of the same shape share an answer.
bool Advisor::SlurmHasNodes(const Variant& variant, const Changes& changes,
                            const std::string& partition) {
  const CaseRow& row = variant.Origin();
  if (row.site) return false;
  const auto [answer, is_new] = slurm_answers_.try_emplace(
      {row.campaign_id, row.target, partition, CellOf(variant.Configuration().device),
       variant.Nodes(), variant.RanksPerNode(), variant.Number(Axis::kThreads)});
  if (is_new) answer->second = requests_.slurm_has_nodes(row, changes);
  return answer->second;
}

}  // namespace trainbench::analysis
