#include "coordinator/client/slurm/notation.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <set>

#include "common/base/text.h"

namespace trainbench::slurm {
namespace {

constexpr uint32_t kDayMinutes = 24 * 60;
constexpr const char* kDigits = "0123456789";

std::string Padded(uint64_t number, int width) {
  return Concat(std::setfill('0'), std::setw(width), number);
}

// A number without a unit has the factor 1.
std::optional<double> ParseWithUnit(std::string_view text,
                                    const std::map<std::string, double>& units) {
  const size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto number = ParseNumber<double>(text.substr(0, end));
  const std::string unit = Lowercase(Trim(text.substr(end)));
  if (!number || !(unit.empty() || units.contains(unit))) return std::nullopt;
  return std::ceil(*number * (unit.empty() ? 1 : units.at(unit)));
}

std::optional<double> ParseClock(std::string_view text) {
  const size_t dash = text.find('-');
  std::vector<std::string> parts = Split(text.substr(dash + 1), ':');
  if (parts.size() > 3) return std::nullopt;
  if (dash == std::string_view::npos && parts.size() < 3) parts.insert(parts.begin(), "0");
  parts.resize(3, "0");
  parts.emplace(parts.begin(), dash == std::string_view::npos ? "0" : text.substr(0, dash));
  double seconds = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto number = ParseNumber<uint32_t>(parts[i]);
    if (!number) return std::nullopt;
    seconds = seconds * (i == 1 ? 24 : 60) + *number;
  }
  return std::ceil(seconds / 60);
}

}  // namespace

std::string HostList(const std::vector<std::string>& names) {
  constexpr size_t kMostDigits = 9;
  // Each prefix's numbers are sorted by width first, so that n9 comes before n10.
  std::map<std::string, std::set<std::pair<size_t, std::string>>> numbered;
  std::set<std::string> lists;
  for (const std::string& name : names) {
    const size_t start = name.find_last_not_of(kDigits) + 1;
    const size_t width = name.size() - start;
    if (width == 0 || width > kMostDigits) {
      lists.insert(name);
    } else {
      numbered[name.substr(0, start)].emplace(width, name.substr(start));
    }
  }
  for (const auto& [prefix, numbers] : numbered) {
    std::vector<std::string> ranges;
    std::string first, next;
    for (const auto& [width, digits] : numbers) {
      if (digits == next) {
        ranges.back() = first + "-" + digits;
      } else {
        ranges.push_back(first = digits);
      }
      next = Padded(std::stoul(digits) + 1, first.size());
    }
    lists.insert(prefix + (numbers.size() == 1 ? first : "[" + Join(ranges, ",") + "]"));
  }
  return Join(lists, ",");
}

std::optional<uint32_t> ParseMinutes(std::string_view text) {
  text = Trim(text);
  const auto minutes =
      text.find_first_of(":-") != std::string_view::npos
          ? ParseClock(text)
          : ParseWithUnit(text, {{"m", 1}, {"min", 1}, {"h", 60}, {"d", kDayMinutes}});
  if (!minutes || *minutes < 1 || *minutes > 3650 * kDayMinutes) return std::nullopt;
  return static_cast<uint32_t>(*minutes);
}

std::string FormatMinutes(uint32_t minutes) {
  const uint32_t days = minutes / kDayMinutes, hours = minutes % kDayMinutes / 60;
  return Concat(days == 0 ? Concat(hours) : Concat(days, '-', Padded(hours, 2)), ':',
                Padded(minutes % 60, 2), ":00");
}

std::optional<uint64_t> ParseMebibytes(std::string_view text) {
  std::map<std::string, double> units;
  double factor = 1.0 / 1024;
  for (const std::string letter : {"k", "m", "g", "t"}) {
    for (const char* rest : {"", "b", "ib"}) units[letter + rest] = factor;
    factor *= 1024;
  }
  const auto mebibytes = ParseWithUnit(Trim(text), units);
  if (!mebibytes || *mebibytes > 1e12) return std::nullopt;
  return static_cast<uint64_t>(*mebibytes);
}

GpuCounts ParseGpus(std::string_view resources) {
  std::string plain;
  bool in_brackets = false;
  for (const char c : resources) {
    if (c == '(' || c == ')') {
      in_brackets = c == '(';
    } else if (!in_brackets) {
      plain += c == '/' || c == '=' ? ':' : c;  // Releases differ: gres/gpu=2, gres:gpu:2.
    }
  }
  GpuCounts gpus;
  for (const std::string& entry : Split(plain, ',')) {
    std::vector<std::string> parts = Split(entry, ':');
    std::erase(parts, "gres");
    std::erase(parts, "no_consume");
    if (parts.empty() || parts[0] != "gpu") continue;
    const auto count = ParseNumber<uint32_t>(parts.back());
    if (count) parts.pop_back();
    if (count != 0U) gpus[parts.size() > 1 ? parts[1] : kAnyGpu] += count.value_or(1);
  }
  return gpus;
}

}  // namespace trainbench::slurm
