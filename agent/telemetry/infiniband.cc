#include "agent/telemetry/infiniband.h"

#include <algorithm>
#include <map>

#include "agent/telemetry/kernel_files.h"
#include "agent/telemetry/ports.h"

namespace trainbench::telemetry {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRemedy = "; reseat or replace its cable, or try another port of the switch";

struct Counter {
  const char* name;
  uint64_t most;  // It stops counting here.
  // The standard allows one wrong bit in 10^12, and such counters see each of them.
  bool counts_bits = false;
};

// Discards and waits are left out, since congestion causes them, and so are other ports' errors.
constexpr Counter kCounters[] = {
    {"symbol_error", 65535, true},       {"port_rcv_errors", 65535, true},
    {"link_error_recovery", 255},        {"link_downed", 255},
    {"local_link_integrity_errors", 15}, {"excessive_buffer_overrun_errors", 15}};

using Counts = std::map<std::string, uint64_t>;

Counts ReadCounts(const Port& port) {
  Counts counts;
  for (const Counter& counter : kCounters) {
    if (const auto count = ReadNumber(port.folder / "counters" / counter.name))
      counts[counter.name] = *count;
  }
  return counts;
}

// An Ethernet port runs at whatever its switch is set to, and a port on another fabric may too.
bool ShouldBeAsFast(const Port& port, const Port& other) {
  return !port.is_ethernet && !other.is_ethernet && other.IsActive() && other.board == port.board &&
         other.folder.filename() == port.folder.filename() &&
         other.subnet_manager == port.subnet_manager;
}

class PortInspector final : public Inspector {
 public:
  PortInspector(fs::path root, const Port& port)
      : Inspector("infiniband", port.name),
        root_(std::move(root)),
        before_(port),
        counts_before_(ReadCounts(port)) {}

 private:
  std::optional<Findings> Examine(double seconds) override {
    const std::vector<Port> ports = ReadPorts(root_);
    const auto port = std::ranges::find(ports, before_.name, &Port::name);
    if (port == ports.end()) {
      return Findings{.faults = {"its adapter vanished during the run; see dmesg on that node"}};
    }
    if (port->state.empty()) return Findings{.unread = {CannotRead("its state")}};
    if (!port->IsActive()) return WhileInactive(*port);
    Findings found{.remark = port->rate, .unit = "Gb/s"};
    JudgeRate(*port, ports, found);
    JudgeCounts(*port, seconds, found);
    return found;
  }

  std::string CannotRead(const char* what) const {
    return Concat(what, " cannot be read in ", ValidUtf8(before_.folder.string()),
                  "; see what ibstat and perfquery say on that node");
  }

  std::optional<Findings> WhileInactive(const Port& port) const {
    const auto fault = [](const std::string& text) {
      return Findings{.faults = {text}, .value = 0, .unit = "Gb/s"};
    };
    if (before_.IsActive()) return fault(Concat("it went down during the run", kRemedy));
    if (port.is_ethernet || port.physical_state == "Disabled") return std::nullopt;
    if (port.state != "DOWN") {
      return fault(Concat("it has a link, but is in the state ", port.state,
                          " and not active; check that a subnet manager serves its fabric"));
    }
    // A port without a cable polls for ever, and has never lost a link.
    if (ReadCounts(port)["link_downed"] == 0) return std::nullopt;
    return fault(Concat("it is down, and has had a link before", kRemedy,
                        "; if it was unplugged on purpose, clear its counters with perfquery -R"));
  }

  void JudgeRate(const Port& port, const std::vector<Port>& ports, Findings& found) const {
    if (port.gigabits <= 0) return found.unread.push_back(CannotRead("its rate"));
    const Port* best = &port;
    for (const Port& other : ports) {
      if (ShouldBeAsFast(port, other) && other.gigabits > best->gigabits) best = &other;
    }
    const double earlier = before_.IsActive() ? before_.gigabits : 0;
    found.value = port.gigabits;
    found.reference = std::max(best->gigabits, earlier);
    // Split cables give a port two lanes by design, and from XDR on also one.
    const bool has_one_lane = !port.is_ethernet && port.rate.find("(1X") != std::string::npos &&
                              port.rate.find("XDR") == std::string::npos;
    if (earlier > port.gigabits) {
      found.faults.push_back(
          Concat("its rate fell from ", before_.rate, " to ", port.rate, " in this run", kRemedy));
    } else if (best != &port) {
      found.faults.push_back(Concat("it runs at ", port.rate, ", and ", best->name,
                                    " of the same model at ", best->rate, kRemedy));
    } else if (has_one_lane) {
      found.reference.reset();
      found.faults.push_back(Concat("it runs on only one lane, at ", port.rate, kRemedy));
    }
  }

  void JudgeCounts(const Port& port, double seconds, Findings& found) const {
    const Counts counts = ReadCounts(port);
    Words grown, full;
    bool read_any = false;
    for (const auto& [name, most, counts_bits] : kCounters) {
      if (!counts.contains(name) || !counts_before_.contains(name)) continue;
      read_any = true;
      const uint64_t growth = Growth(counts_before_.at(name), counts.at(name));
      const double wrong_bits_per_minute = std::max(2.0, port.gigabits * 1e9 * 60 * 1e-12);
      if (IsFlood(growth, seconds, counts_bits ? wrong_bits_per_minute : 0)) {
        grown.push_back(Concat(name, " grew by ", growth));
      } else if (counts.at(name) == most) {
        full.push_back(Concat(name, " is stuck at its greatest value, ", most));
      }
    }
    if (!grown.empty()) found.faults.push_back(Concat(Join(grown, ", "), " in this run", kRemedy));
    if (!full.empty()) {
      found.unread.push_back(Concat(Join(full, ", "),
                                    ", so it has had many errors, and new ones cannot be counted; "
                                    "clear its counters with perfquery -R, and check again"));
    }
    // Many drivers for RoCE have no such counters.
    if (!read_any && !port.is_ethernet) found.unread.push_back(CannotRead("its error counters"));
  }

  fs::path root_;
  Port before_;
  Counts counts_before_;
};

}  // namespace

Inspectors InspectPorts(const fs::path& root) {
  Inspectors inspectors;
  for (const Port& port : ReadPorts(root))
    inspectors.push_back(std::make_unique<PortInspector>(root, port));
  return inspectors;
}

}  // namespace trainbench::telemetry
