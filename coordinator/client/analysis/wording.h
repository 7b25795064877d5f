#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "coordinator/client/analysis/cases.h"

// How cases, their settings and their figures are named for people.
namespace trainbench::analysis {

// A column of the view `cases` that says what was measured, and where.
struct SettingColumn {
  const char* column;
  const char* label;
  // How a sentence names the value.
  const char* phrase;
  // The value that goes without saying.
  const char* usual = "";

  Cell Readable(const Record& of) const;
  std::string Phrase(const Record& of) const;
};

// What tables for people call a column of a view: "samples/s" for samples_per_s.
std::string Heading(std::string column);

// Without those that only repeat another in these cases.
std::vector<SettingColumn> SettingColumns(const Records& cases);

// For each case, the settings in which they differ: "stock, threads 2". If none do, the workload.
Words Labels(const Records& cases);

// By case id, all the settings in which these cases differ, but those of the columns `shown`:
// "workers=2, bf16, batch 32". The table is as store::AskedSettings gives it.
std::map<Cell, Cell> VaryingSettings(const Table& asked, const Words& shown);

// The same for groups, each named by its first case.
Words GroupLabels(const std::vector<Records>& groups);

// The command that measures a case again with these options.
std::string Again(const Record& of, const std::string& options);

// Groups of cases that differ in nothing but these columns. Nodes of one hardware kind count as
// alike, unless that would put two cases with the same values into a group.
std::vector<Records> AlikeBut(const Records& cases, const Words& columns);

// "depth=4 width=16".
std::string ParametersText(const std::map<std::string, std::string>& parameters);

// "c2" for "0123abcd-c2".
std::string ShortCaseId(const std::string& case_id);

// Shortens the ids of cases, unless they are of several campaigns, each of which has its "c2".
class CaseIds {
 public:
  explicit CaseIds(const Records& cases) : one_campaign_(AllEqual(cases, "campaign_id")) {}

  std::string Of(const std::string& id) const { return one_campaign_ ? ShortCaseId(id) : id; }
  std::string Of(const Record& of_case) const { return Of(of_case.Text("case_id")); }

 private:
  bool one_campaign_;
};

// What samples_per_s is shown as: a ceiling's samples are millions of operations or bytes.
struct RateUnit {
  std::string name;
  double scale = 1;
};
RateUnit UnitOf(const std::string& workload);
std::string RateText(const std::string& workload, double samples_per_s);

// "12 % (10 to 14)", from a column with its _low and _high. NULL if it has no value.
Cell WithInterval(const Record& of, const std::string& column,
                  const std::function<std::string(double)>& show, const std::string& unit = "");
// "1.52 times (1.41 to 1.63)", or from a single run "about 1.52 times".
std::string TimesText(const Estimate& ratio);
// "37 %".
std::string PercentText(double fraction);
// "1.2 ms", "3.4 s", "12 min", "2.5 h", "3.1 days".
std::string DurationText(double seconds);

}  // namespace trainbench::analysis
