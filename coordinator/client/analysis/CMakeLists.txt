trainbench_library(
  analysis
  SOURCES advisor.cc arithmetic.cc cases.cc checkpoints.cc checkup.cc checkup_conclusion.cc
          comparison.cc contract.cc explanation.cc explanation_text.cc feasibility.cc findings.cc
          gate.cc goals.cc health.cc health_history.cc job_advice.cc job_time.cc known_agents.cc
          node_tests.cc plan_text.cc presentation.cc probe_set.cc published.cc recommendation.cc
          recommendation_text.cc sensitivity.cc step_advice.cc step_details.cc sweeps.cc
          utilisation.cc variant.cc verdicts.cc warnings_text.cc wording.cc
  LINK trainbench_store nlohmann_json::nlohmann_json)
