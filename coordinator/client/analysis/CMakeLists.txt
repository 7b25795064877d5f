trainbench_library(
  analysis
  SOURCES advice.cc cases.cc checkup.cc comparison.cc explanation.cc explanation_text.cc findings.cc
          gate.cc health.cc presentation.cc recommendation.cc recommendation_text.cc
          sensitivity.cc sweeps.cc wording.cc
  LINK trainbench_store nlohmann_json::nlohmann_json)
