#include "agent/telemetry/ports.h"

#include "agent/telemetry/kernel_files.h"
#include "common/base/text.h"

namespace trainbench::telemetry {
namespace {

namespace fs = std::filesystem;

// Reads "ACTIVE" from "4: ACTIVE".
std::string ReadState(const fs::path& file) {
  const std::string text = ReadTrimmed(file);
  return ValidUtf8(Trim(text.substr(text.find(':') + 1)));
}

}  // namespace

std::vector<Port> ReadPorts(const fs::path& root) {
  std::vector<Port> ports;
  for (const fs::path& device : ListFolder(root / "sys/class/infiniband")) {
    std::error_code error;
    if (fs::exists(device / "device/physfn", error) || fs::exists(device / "parent", error))
      continue;
    for (const fs::path& folder : ListFolder(device / "ports")) {
      const std::string layer = ReadTrimmed(folder / "link_layer");
      if (layer == "Unknown") continue;  // Such as Amazon's EFA, which has none of these states.
      const std::string rate = ValidUtf8(ReadTrimmed(folder / "rate"));
      ports.push_back(
          {.name = ValidUtf8(Concat(device.filename().string(), ":", folder.filename().string())),
           .folder = folder,
           .state = ReadState(folder / "state"),
           .physical_state = ReadState(folder / "phys_state"),
           .rate = rate,
           .gigabits = ParseNumber<double>(rate.substr(0, rate.find(' '))).value_or(0),
           .is_ethernet = layer == "Ethernet",
           .board = ReadTrimmed(device / "board_id"),
           .firmware = ReadTrimmed(device / "fw_ver"),
           .subnet_manager = ReadTrimmed(folder / "sm_lid")});
    }
  }
  return ports;
}

}  // namespace trainbench::telemetry
