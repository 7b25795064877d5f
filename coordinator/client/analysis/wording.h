// How cases, their settings and their figures are named for people.
#pragma once

#include "coordinator/client/analysis/cases.h"
#include "coordinator/client/analysis/tables.h"

namespace trainbench::analysis {

// Returns what tables for people call a column of a view, such as "samples/s" for samples_per_s.
std::string Heading(std::string column);

// Returns a row for each case, with its id and the settings in which the cases differ. The heading
// has the others.
Section SettingsOf(const CaseList& cases);
// Adds to those the columns that `describe` gives, unless they are empty.
inline Section SectionOf(const CaseList& cases,
                         const std::function<NamedCells(const CaseRow*)>& describe) {
  Section section = SettingsOf(cases);
  section.table = TableOf(cases, describe, std::move(section.table)).WithoutEmptyColumns();
  return section;
}

// Names each case by the settings in which they differ, as in "stock, threads 2", or if there are
// none by its workload.
Words Labels(const CaseList& cases);
// Does the same for groups, and leaves out what the cases of a group do not share.
Words GroupLabels(const std::vector<CaseList>& groups);

// Returns, by the id of each case, all settings in which the cases differ but those that are
// `shown` elsewhere, as in "workers=2, bf16, batch 32".
std::map<Text, std::string> VaryingSettings(const std::vector<store::AskedRow>& asked,
                                            store::Axes shown);

// Returns "a, b and c".
std::string Listed(Words words);

// Returns "depth=4 width=16".
std::string ParametersText(const std::map<std::string, std::string>& parameters);

// Returns "c2" for "0123abcd-c2".
std::string ShortCaseId(const Text& case_id);

inline std::string ShortHash(const Text& hash) { return (*hash).substr(0, 8); }

// Shortens the ids of cases, unless they are of several campaigns, each of which has its "c2".
class CaseIds {
 public:
  explicit CaseIds(const CaseList& cases) : one_campaign_(AllEqual(cases, &CaseRow::campaign_id)) {}

  std::string Of(const Text& id) const { return one_campaign_ ? ShortCaseId(id) : *id; }
  std::string Of(const CaseRow* row) const { return Of(row->case_id); }

 private:
  bool one_campaign_;
};

// People see samples_per_s times `scale`, in this unit.
struct RateUnit {
  std::string name;
  double scale = 1;
};
RateUnit UnitOf(Work work);
std::string RateText(Work work, double samples_per_s);

// Returns "12 % (10 to 14)", or NULL if there is no estimate.
Cell WithInterval(const std::optional<Estimate>& estimate,
                  const std::function<std::string(double)>& show, const std::string& unit = "");
// Adds the columns NAME, NAME_low and NAME_high.
void AddEstimate(NamedCells& cells, const std::string& name,
                 const std::optional<Estimate>& estimate);

// Returns the peak of the memory that the model lives in, which on a GPU is the device's.
Cell PeakMemory(std::optional<Device> device, std::optional<double> ram_bytes,
                std::optional<double> device_bytes);
inline Cell PeakMemory(const CaseRow& row) {
  return RunsModel(row) ? PeakMemory(row.device, row.peak_ram_bytes, row.peak_device_bytes)
                        : Cell();
}

// Returns "1.2 ms", "3.4 s", "12 min", "2.5 h" or "3.1 days".
std::string DurationText(double seconds);

}  // namespace trainbench::analysis
