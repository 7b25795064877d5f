// A model, and the shallow forms of it that are timed.
#pragma once

#include "common/catalog/catalog.h"

namespace trainbench::plan {

struct Cut {
  int64_t layers = 0;  // It is the value of --set cut, so 0 keeps all.
  model::Model model;
  // The whole model's time is the sum of its cuts' times, each multiplied by this.
  double weight = 1;
};

struct Subject {
  Subject(const catalog::Description& description, const catalog::Settings& settings);

  bool IsCut() const { return cuts.size() > 1; }

  model::Model whole;
  int64_t layers = 0;  // It is known only if the model is cut.
  // These are two, the deeper one last, or else the whole model alone.
  std::vector<Cut> cuts;
};

}  // namespace trainbench::plan
