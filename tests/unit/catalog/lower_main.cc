// lower_workload TARGET [KEY=VALUE...] prints the lowered model as JSON.
#include <iostream>

#include "common/base/error.h"
#include "common/catalog/targets.h"

int main(int argc, char** argv) {
  namespace catalog = trainbench::catalog;
  if (argc < 2) {
    std::cerr << "usage: lower_workload TARGET [KEY=VALUE...]\n";
    return 2;
  }
  try {
    catalog::Settings settings;
    for (const std::string_view setting : std::span(argv + 2, argv + argc)) {
      const size_t equals = setting.find('=');
      settings[std::string(setting.substr(0, equals))] = setting.substr(equals + 1);
    }
    const catalog::Description description = catalog::FindDescription(argv[1]);
    std::cout << trainbench::model::ToJson(catalog::Lower(description, settings)) << '\n';
  } catch (const trainbench::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
