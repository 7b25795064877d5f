#include "agent/telemetry/firmware.h"

#include <algorithm>

#include "agent/telemetry/kernel_files.h"
#include "agent/telemetry/ports.h"
#include "common/base/text.h"

namespace trainbench::telemetry {
namespace {

namespace fs = std::filesystem;

std::string Joined(std::set<std::string> values) {
  values.erase("");
  return ValidUtf8(Join(values, " and "));
}

// Makers of boards leave these where the seller should have put a number.
bool IsPlaceholder(const std::string& serial) {
  const Words placeholders = {"",
                              "0",
                              "0123456789",
                              "default string",
                              "none",
                              "not applicable",
                              "not specified",
                              "system serial number",
                              "to be filled by o.e.m."};
  return std::ranges::count(placeholders, Lowercase(serial)) > 0;
}

std::string Governor(const fs::path& root, const v1::Node& node) {
  std::set<std::string> governors;
  for (const uint32_t cpu : node.cpus()) {
    governors.insert(
        ReadTrimmed(root / Concat("sys/devices/system/cpu/cpu", cpu, "/cpufreq/scaling_governor")));
  }
  return Joined(governors);
}

}  // namespace

void SetFirmware(const char* name, const std::set<std::string>& values, v1::Node& node) {
  if (const std::string text = Joined(values); !text.empty())
    (*node.mutable_firmware())[name] = text;
}

std::map<std::string, std::string> ChangedFirmware(const fs::path& root, const v1::Node& node) {
  const std::string now = Governor(root, node);
  const auto known = node.firmware().find("governor");
  if (now.empty() || (known != node.firmware().end() && known->second == now)) return {};
  return {{"governor", now}};
}

void AddFirmware(const fs::path& root, v1::Node& node) {
  const fs::path board = root / "sys/class/dmi/id";
  if (const std::string serial = ReadTrimmed(board / "product_serial"); !IsPlaceholder(serial))
    node.set_serial(ValidUtf8(serial));
  std::set<std::string> microcodes, adapters;
  for (const std::string& line : Split(ReadTrimmed(root / "proc/cpuinfo"), '\n'))
    microcodes.emplace(Field(line, "microcode"));
  for (const Port& port : ReadPorts(root)) adapters.insert(port.firmware);
  SetFirmware("bios", {ReadTrimmed(board / "bios_version")}, node);
  SetFirmware("microcode", microcodes, node);
  SetFirmware("governor", {Governor(root, node)}, node);
  SetFirmware("infiniband_firmware", adapters, node);
}

}  // namespace trainbench::telemetry
