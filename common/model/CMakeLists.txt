trainbench_library(model SOURCES blocks.cc cost.cc engine_limits.cc json.cc layer_rows.cc layout.cc
                                 memory.cc model.cc
                   LINK trainbench_run nlohmann_json::nlohmann_json)
