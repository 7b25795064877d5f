#pragma once

#include <functional>
#include <ostream>
#include <string>

#include "common/base/program.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "coordinator/client/connection/client.h"

namespace trainbench::cli {

// What the commands share. Only one is chosen, so they can share the variables too.
struct Invocation {
  Place place;
  std::string format = "table";
  Words words;
  bool all = false;
  // Set by the chosen command; returns the exit status.
  std::function<int()> action;

  // Declares a command that takes --home and --connect.
  Options Command(Options app, const std::string& name, const std::string& summary,
                  std::function<int()> run);
  // The same, with --format, which is checked before `run`.
  Options TableCommand(Options app, const std::string& name, const std::string& summary,
                       std::function<int()> run);

  // Options that read alike in every command that has them.
  void TakePlace(Options command);
  void TakeCache(Options command);
  void TakeCampaigns(Options command);

  // The ids of the campaigns named, or of the latest; none for --all. Throws InputError.
  Words Campaigns(Client& client) const;

  TableFormat Format() const { return ParseTableFormat(format); }
  // JSON and CSV, which keep every column under its own name.
  bool ForMachines() const;
  // For people, empty columns are left out and the others get their analysis::Heading.
  void Print(const Table& table) const;
  // The same, but people see only these columns.
  void Print(const Table& table, const Words& brief) const;
  // For sentences after a table. They would spoil JSON and CSV, and then go to standard error.
  std::ostream& BelowTable() const;
};

// The campaign with that id, start of an id, or name; the latest for "". Throws InputError.
std::string FindCampaign(Client& client, const std::string& word);

}  // namespace trainbench::cli
