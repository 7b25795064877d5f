trainbench_test(catalog
  SOURCES config_test.cc description_test.cc language_models_test.cc workloads_test.cc
  LINK trainbench_targets)
target_compile_definitions(catalog_test PRIVATE SOURCE_DIRECTORY="${PROJECT_SOURCE_DIR}")

add_executable(lower_workload EXCLUDE_FROM_ALL lower_main.cc)
target_link_libraries(lower_workload PRIVATE trainbench_targets)
trainbench_defaults(lower_workload)
set_target_properties(lower_workload PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(unit_tests lower_workload)
