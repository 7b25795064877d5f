#pragma once

#include <string>
#include <vector>

#include "coordinator/scheduler/state.h"

// Which agents a setting or a case may use.
namespace trainbench::scheduler {

// Returns a text such as "AMD EPYC 7543, 16 cores (32 hardware threads), 4 x NVIDIA A100". It
// leaves out the driver, so that results before and after an upgrade can be compared.
std::string HardwareKind(const v1::Node& node);

// Throws InputError unless it is a selector of --on that can yield `nodes` agents.
void CheckSelector(const std::string& selector, uint32_t nodes);

// Returns the selector that leads to the target again, or nothing if any agent will do.
std::string SelectorOf(const v1::Target& target, bool same_hardware);

bool Fits(const Agent& agent, const v1::Target& target);

struct Choice {
  v1::Target target;
  run::Device device = run::Device::kCpu;
  // These are what the smallest of its agents may use.
  uint32_t cores = 0;
  uint32_t hardware_threads = 0;
  uint32_t gpus = 0;
};

// Returns where a setting is to be measured: on each device of each hardware kind that its selector
// admits, or of each agent. With `by_job`, agents of different Slurm jobs are never alike.
std::vector<Choice> ChooseTargets(const Setting& setting, const AgentList& agents, bool by_job);

// Returns why ChooseTargets finds nothing.
std::string WhyUnmet(const Setting& setting, const AgentList& agents);

}  // namespace trainbench::scheduler
