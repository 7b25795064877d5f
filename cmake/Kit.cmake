# The component `kit`: what `trainbench build-worker` and `trainbench acceptance` need.
set(kit share/trainbench/source)
set(as_kit COMPONENT kit EXCLUDE_FROM_ALL)

install(FILES CMakeLists.txt pyproject.toml DESTINATION ${kit} ${as_kit})
install(FILES agent/CMakeLists.txt DESTINATION ${kit}/agent ${as_kit})
install(FILES common/CMakeLists.txt DESTINATION ${kit}/common ${as_kit})
install(FILES deploy/build_worker.py DESTINATION ${kit}/deploy ${as_kit})
foreach(folder IN ITEMS cmake agent/worker common/base common/run common/model common/catalog/workloads
                        tests/acceptance tests/bench tests/e2e tests/twins)
  install(DIRECTORY ${folder}/ DESTINATION ${kit}/${folder} ${as_kit} PATTERN __pycache__ EXCLUDE)
endforeach()
install(TARGETS lower_workload DESTINATION tests ${as_kit})
install(PROGRAMS $<TARGET_FILE:fake_nvml> DESTINATION tests/fake-nvml RENAME libnvidia-ml.so.1 ${as_kit})

# All that the worker needs besides LibTorch.
find_package(hwy CONFIG REQUIRED)
find_path(HWY_HEADERS hwy/highway.h REQUIRED)
find_path(JSON_HEADERS nlohmann/json.hpp REQUIRED)
install(DIRECTORY ${HWY_HEADERS}/hwy ${JSON_HEADERS}/nlohmann DESTINATION ${kit}/deps/include ${as_kit}
        PATTERN tests EXCLUDE)
install(DIRECTORY ${nlohmann_json_DIR} DESTINATION ${kit}/deps/share/cmake ${as_kit})
install(PROGRAMS $<TARGET_FILE:hwy::hwy> DESTINATION ${kit}/deps/lib RENAME libhwy.so.1 ${as_kit})
install(FILES deploy/hwy-config.cmake ${hwy_DIR}/hwy-config-version.cmake
        DESTINATION ${kit}/deps/lib/cmake/hwy ${as_kit})
