trainbench_test(analysis SOURCES advice_test.cc answers_test.cc check_test.cc checkpoints_test.cc
                comparison_test.cc gate_test.cc scripts_test.cc
                simulation_test.cc utilisation_test.cc LINK trainbench_analysis)

# For tests/e2e/test_statistics.py, which holds its answers against SciPy's.
add_executable(calculate EXCLUDE_FROM_ALL calculate_main.cc)
target_link_libraries(calculate PRIVATE trainbench_analysis)
trainbench_defaults(calculate)
set_target_properties(calculate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(unit_tests calculate)
