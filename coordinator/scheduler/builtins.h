#pragma once

#include <map>
#include <string>
#include <vector>

#include "coordinator/scheduler/option_table.h"
#include "coordinator/scheduler/state.h"

// The workloads that have no model: collectives and ceilings.
namespace trainbench::scheduler {

struct BuiltIn {
  std::string name;
  std::string summary;
  bool is_collective = false;
};

const std::vector<BuiltIn>& BuiltIns();
bool IsBuiltIn(const std::string& workload);
inline Work WorkOfBuiltIn(const std::string& workload) {
  return FromName<Work>(workload).value_or(Work::kCollective);
}

// Returns the workload's --set keys, with their defaults.
std::map<std::string, std::string> BuiltInParameters(const std::string& workload);

// Gives settings of one such workload their work. It drops those that make no sense, such as a
// collective on one rank, so that `--nodes 1,2,4` serves. Throws InputError.
void MakeBuiltIns(std::vector<Setting>& settings, const v1::Sweep& sweep);

// Sets a collective's message sizes from its parameters and its device. Throws InputError.
void ChooseMessageSizes(v1::RunSpec& spec);

}  // namespace trainbench::scheduler
