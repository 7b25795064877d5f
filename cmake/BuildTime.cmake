# Most of a cold build would go into parsing the same headers, and into optimising code whose speed
# does not matter.

# Other compilers refuse a precompiled header where a target adds an option such as -fopenmp-simd.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  return()
endif()

set(standard_headers algorithm array charconv chrono cmath filesystem fstream functional iostream map
                     memory mutex optional set span sstream thread variant vector)
list(TRANSFORM standard_headers REPLACE ".+" "<\\0>")
get_property(own_targets GLOBAL PROPERTY TRAINBENCH_TARGETS)

# trainbench_precompile(NAME FOLDERS REGEX HEADERS ... LINK ... OPTIONS ...) compiles the headers once
# for the targets in those folders, at one level of optimisation. A target gets the first set that
# matches it.
function(trainbench_precompile name)
  cmake_parse_arguments(ARG "" "FOLDERS" "HEADERS;LINK;OPTIONS" ${ARGN})
  add_library(${name}_settings INTERFACE)
  target_link_libraries(${name}_settings INTERFACE Threads::Threads ${ARG_LINK})
  if(NOT TRAINBENCH_SANITISERS)
    target_compile_options(${name}_settings INTERFACE ${ARG_OPTIONS})
  endif()
  file(CONFIGURE OUTPUT ${name}_headers.cc CONTENT "")
  add_library(${name}_headers OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/${name}_headers.cc)
  target_link_libraries(${name}_headers PRIVATE ${name}_settings)
  target_precompile_headers(${name}_headers PRIVATE ${standard_headers} ${ARG_HEADERS})
  if(CMAKE_CXX_COMPILER_LAUNCHER)
    set_property(TARGET ${name}_headers PROPERTY CXX_COMPILER_LAUNCHER
                 bash ${PROJECT_SOURCE_DIR}/cmake/sum_headers.sh ${CMAKE_CXX_COMPILER_LAUNCHER})
  endif()
  foreach(target IN LISTS own_targets)
    get_target_property(folder ${target} SOURCE_DIR)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
    get_target_property(earlier ${target} PRECOMPILE_HEADERS_REUSE_FROM)
    if(NOT earlier AND folder MATCHES "^(${ARG_FOLDERS})")
      target_precompile_headers(${target} REUSE_FROM ${name}_headers)
      target_link_libraries(${target} PRIVATE ${name}_settings)
    endif()
  endforeach()
endfunction()

if(TARGET trainbench_torch)
  trainbench_precompile(torch FOLDERS agent/worker/engines/libtorch LINK trainbench_torch
                        HEADERS <ATen/Context.h> <ATen/core/Tensor.h> <ATen/core/ivalue.h>)
endif()
set(messages <trainbench/v1/agent.pb.h> <trainbench/v1/campaign.pb.h> <trainbench/v1/control.pb.h>)
if(NOT TRAINBENCH_WORKER_ONLY)
  trainbench_precompile(protobuf FOLDERS proto LINK protobuf::libprotobuf
                        HEADERS <google/protobuf/map_field.h> <google/protobuf/wire_format.h>
                                <google/protobuf/generated_message_tctable_impl.h>)
  # CLI11 is slow to optimise, and runs once.
  set_source_files_properties(common/base/program.cc agent/data/main.cc DIRECTORY common/base agent/data
                              PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
  trainbench_precompile(server FOLDERS "common/protocol|coordinator/(scheduler|server|store)"
                        HEADERS ${messages} LINK trainbench_protocol)
  trainbench_precompile(client FOLDERS "agent/(daemon|telemetry)|coordinator/client" OPTIONS -O1 -Wno-maybe-uninitialized
                        HEADERS ${messages} LINK trainbench_protocol)
endif()
if(TARGET unit_tests)
  trainbench_precompile(service_test FOLDERS "tests/unit/(analysis|coordinator|daemon|simulation|telemetry)"
                        OPTIONS -O0 HEADERS ${messages} <gmock/gmock.h> LINK trainbench_protocol GTest::gmock)
  trainbench_precompile(test FOLDERS tests OPTIONS -O0 HEADERS <gmock/gmock.h> LINK GTest::gmock)
endif()
trainbench_precompile(standard FOLDERS "agent|common|coordinator")
