#include "coordinator/client/studies/studies.h"

#include <map>

namespace trainbench::studies {
namespace {

const std::map<std::string, const char*> kStudies = {
#include "bundled_studies.inc"
};

}  // namespace

std::vector<std::string> Names() {
  std::vector<std::string> names;
  names.reserve(kStudies.size());
  for (const auto& [name, text] : kStudies) names.push_back(name);
  return names;
}

bool IsStudy(const std::string& name) { return kStudies.contains(name); }

catalog::Yaml Read(const std::string& name) {
  if (!IsStudy(name)) throw UnknownNameError("study", name, Names());
  return catalog::Yaml::Parse("the study " + name, kStudies.at(name));
}

}  // namespace trainbench::studies
