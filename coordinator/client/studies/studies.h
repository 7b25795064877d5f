#pragma once

#include <string>
#include <vector>

#include "common/catalog/yaml.h"

// The published studies that trainbench repeats. Each is a YAML file in this folder, with
//   summary, source
//   original, quick: campaign files
//   published, claims: see claims.h
namespace trainbench::studies {

std::vector<std::string> Names();
bool IsStudy(const std::string& name);

// Throws InputError for an unknown name.
catalog::Yaml Read(const std::string& name);

}  // namespace trainbench::studies
