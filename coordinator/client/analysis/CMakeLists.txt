trainbench_library(
  analysis
  SOURCES advice.cc cases.cc checkup.cc comparison.cc explanation.cc explanation_text.cc findings.cc
          gate.cc health.cc job_time.cc presentation.cc published.cc recommendation.cc
          recommendation_text.cc sensitivity.cc step_details.cc sweeps.cc utilisation.cc wording.cc
  LINK trainbench_store nlohmann_json::nlohmann_json)
