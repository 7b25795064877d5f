add_library(fake_nvml SHARED EXCLUDE_FROM_ALL fake_nvml.cc fake_nvml_health.cc)
trainbench_defaults(fake_nvml)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/fake-nvml)

trainbench_test(telemetry SOURCES cores_test.cc gpus_test.cc inspection_test.cc telemetry_test.cc
                LINK trainbench_telemetry)
add_dependencies(telemetry_test fake_nvml)
set_target_properties(fake_nvml PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
