# What the coordinator needs, too.
trainbench_library(statistics SOURCES rounds.cc statistics.cc LINK trainbench_core)

trainbench_library(
  analysis
  SOURCES cases.cc checkup.cc comparison.cc explanation.cc findings.cc gate.cc health.cc
          presentation.cc recommendation.cc record.cc roofline.cc sensitivity.cc sweeps.cc
          warnings.cc wording.cc
  LINK trainbench_statistics fmt::fmt nlohmann_json::nlohmann_json)
