#include "coordinator/client/studies/studies.h"

#include <map>

#include "common/base/ranges.h"

namespace trainbench::studies {
namespace {

const std::map<std::string, const char*> kStudies = {
#include "bundled_studies.inc"
};

}  // namespace

std::vector<std::string> Names() { return KeysOf(kStudies); }

bool IsStudy(const std::string& name) { return kStudies.contains(name); }

catalog::Yaml Read(const std::string& name) {
  if (!IsStudy(name)) throw UnknownNameError("study", name, Names());
  return catalog::Yaml::Parse("the study " + name, kStudies.at(name));
}

}  // namespace trainbench::studies
