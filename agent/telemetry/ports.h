#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace trainbench::telemetry {

// An InfiniBand or RoCE port, as /sys/class/infiniband shows it. What cannot be read is empty or 0.
struct Port {
  std::string name;  // Such as "mlx5_0:1".
  std::filesystem::path folder;
  std::string state;           // "DOWN", "INIT", "ARMED" or "ACTIVE".
  std::string physical_state;  // Such as "Polling" or "LinkUp".
  std::string rate;            // Such as "200 Gb/sec (4X HDR)".
  double gigabits = 0;
  bool is_ethernet = false;
  std::string board, firmware;
  std::string subnet_manager;

  bool IsActive() const { return state.starts_with("ACTIVE"); }
};

// Leaves out virtual functions and software devices, which would count their port twice.
std::vector<Port> ReadPorts(const std::filesystem::path& root);

}  // namespace trainbench::telemetry
