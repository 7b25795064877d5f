trainbench_library(
  analysis
  SOURCES cases.cc checkup.cc comparison.cc explanation.cc findings.cc gate.cc health.cc
          presentation.cc recommendation.cc record.cc roofline.cc sensitivity.cc sweeps.cc
          warnings.cc wording.cc
  LINK trainbench_scheduler fmt::fmt nlohmann_json::nlohmann_json)
