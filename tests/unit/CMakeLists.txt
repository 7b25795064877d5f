find_package(GTest CONFIG REQUIRED GLOBAL)
include(GoogleTest)
add_custom_target(unit_tests)

foreach(part IN ITEMS kernels worker base catalog data telemetry daemon coordinator analysis simulation)
  add_subdirectory(${part})
endforeach()
