// The formats that CI servers and Prometheus read. No text in them is trusted.
#pragma once

#include <cstdint>
#include <map>
#include <ostream>
#include <string>
#include <vector>

namespace trainbench::cli {

struct TestCase {
  // An error is a test that could not tell.
  enum class Status : uint8_t { kPassed, kFailure, kError, kSkipped };

  std::string group, name;
  Status status = Status::kPassed;
  std::string verdict, message;
};

void WriteJunit(std::ostream& out, const std::string& suite, const std::vector<TestCase>& cases);

class Gauges {
 public:
  using Labels = std::map<std::string, std::string>;

  // Its full name starts with "trainbench_". Of two values with the same labels, the lower holds.
  void Set(const std::string& name, const char* help, const Labels& labels, double value);
  // Writes Prometheus's text format.
  void Write(std::ostream& out) const;

 private:
  struct Family {
    const char* help = "";
    std::map<std::string, double> samples;
  };
  std::map<std::string, Family> families_;
};

}  // namespace trainbench::cli
