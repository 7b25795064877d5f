trainbench_library(model SOURCES cost.cc engine_limits.cc json.cc layer_rows.cc model.cc
                   LINK trainbench_run nlohmann_json::nlohmann_json)
