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
  Words typed;  // These are all of the program's arguments.
  Words words;
  bool all = false;
  // The chosen command sets it, and it returns the exit status.
  std::function<int()> action;

  // Declares a command that takes --home and --connect.
  Options Command(Options app, const std::string& name, const std::string& summary,
                  std::function<int()> run);
  // Does the same, and adds --format, which is checked before `run`.
  Options TableCommand(Options app, const std::string& name, const std::string& summary,
                       std::function<int()> run);
  // Does the same for a command that judges, whose --format may also be junit or prometheus.
  Options VerdictCommand(Options app, const std::string& name, const std::string& summary,
                         std::function<int()> run);

  // These declare options that read alike in every command that has them.
  void TakePlace(Options command);
  void TakeCache(Options command);
  void TakeCampaigns(Options command);

  // Returns the ids of the campaigns named or the latest, and none for --all. A plan or a check
  // brings those of its measurements. Throws InputError.
  Words Campaigns(Client& client) const;
  // Returns what was typed, without secrets.
  std::string CommandLine() const;

  bool ForJunit() const { return format == "junit"; }
  // Returns true for JUnit and Prometheus, which are no tables.
  bool ForMonitoring() const { return ForJunit() || format == "prometheus"; }
  TableFormat Format() const { return ParseTableFormat(format); }
  // Returns true for JSON and CSV, which keep every column under its own name.
  bool ForMachines() const;
  // For people, empty columns are left out and the others get their analysis::Heading.
  void Print(const Table& table) const;
  // Does the same, but people see only these columns.
  void Print(const Table& table, const Words& brief) const;
  // Returns the stream for sentences after a table, which beside JSON and CSV is standard error.
  std::ostream& BelowTable() const;
};

// Returns the campaigns that a plan or a check rests on, and then the campaign itself.
Words CampaignsOf(Client& client, const std::string& id);

}  // namespace trainbench::cli
