#include "coordinator/client/terminal/monitoring.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <boost/property_tree/xml_parser.hpp>

#include "common/base/table.h"
#include "common/base/text.h"

namespace trainbench::cli {
namespace {

using boost::property_tree::ptree;

// XML has no way to write control characters.
void SetAttribute(ptree& element, const std::string& name, const std::string& text) {
  element.put("<xmlattr>." + name, EscapeForTerminal(ValidUtf8(text)));
}

}  // namespace

void WriteJunit(std::ostream& out, const std::string& suite, const std::vector<TestCase>& cases) {
  using enum TestCase::Status;
  ptree document;
  ptree& root = document.add_child("testsuites.testsuite", {});
  const auto count = [&](TestCase::Status status) {
    return Concat(std::ranges::count(cases, status, &TestCase::status));
  };
  SetAttribute(root, "name", suite);
  SetAttribute(root, "tests", Concat(cases.size()));
  SetAttribute(root, "failures", count(kFailure));
  SetAttribute(root, "errors", count(kError));
  SetAttribute(root, "skipped", count(kSkipped));
  for (const TestCase& test : cases) {
    ptree& element = root.add_child("testcase", {});
    SetAttribute(element, "classname", test.group);
    SetAttribute(element, "name", test.name);
    if (test.status == kPassed) continue;
    ptree& outcome = element.add_child(test.status == kFailure ? "failure"
                                       : test.status == kError ? "error"
                                                               : "skipped",
                                       {});
    if (test.status != kSkipped) SetAttribute(outcome, "type", test.verdict);
    SetAttribute(outcome, "message", test.message);
  }
  write_xml(out, document, boost::property_tree::xml_writer_make_settings<std::string>(' ', 2));
}

void Gauges::Set(const std::string& name, const char* help, const Labels& labels, double value) {
  Words pairs;
  for (const auto& [key, text] : labels) {
    const std::string escaped =
        absl::StrReplaceAll(ValidUtf8(text), {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}});
    pairs.push_back(Concat(key, "=\"", escaped, '"'));
  }
  Family& family = families_["trainbench_" + name];
  family.help = help;
  const std::string key = pairs.empty() ? "" : '{' + Join(pairs, ",") + '}';
  double& least = family.samples.try_emplace(key, value).first->second;
  least = std::min(least, value);
}

void Gauges::Write(std::ostream& out) const {
  for (const auto& [name, family] : families_) {
    out << "# HELP " << name << ' ' << family.help << "\n# TYPE " << name << " gauge\n";
    for (const auto& [labels, value] : family.samples)
      out << name << labels << ' ' << TextOf(Cell(value)) << '\n';
  }
}

}  // namespace trainbench::cli
