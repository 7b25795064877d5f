# The few shapes that our targets take.

function(trainbench_defaults target)
  set_property(GLOBAL APPEND PROPERTY TRAINBENCH_TARGETS ${target})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE -Wall -Wextra -Werror=switch -Wno-missing-field-initializers
                         $<$<BOOL:${TRAINBENCH_WARNINGS_AS_ERRORS}>:-Werror>)
endfunction()

# trainbench_library(NAME SOURCES ... LINK ...) makes the static library trainbench_NAME.
function(trainbench_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  add_library(trainbench_${name} STATIC ${ARG_SOURCES})
  target_link_libraries(trainbench_${name} PUBLIC ${ARG_LINK})
  trainbench_defaults(trainbench_${name})
endfunction()

# trainbench_program(NAME SOURCES ... LINK ... [COMPONENT ...]) makes and installs bin/NAME.
function(trainbench_program name)
  cmake_parse_arguments(ARG "" "COMPONENT" "SOURCES;LINK" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LINK})
  trainbench_defaults(${name})
  if(NOT ARG_COMPONENT)
    set(ARG_COMPONENT service)
  endif()
  install(TARGETS ${name} COMPONENT ${ARG_COMPONENT})
endfunction()

# trainbench_cuda_source(TARGET FILE) compiles FILE with ${nvcc}. It is a command, since enabling
# CUDA as a language in a library's folder would not reach the program's.
function(trainbench_cuda_source target file)
  cmake_path(GET file STEM name)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  add_custom_command(OUTPUT ${name}.o DEPENDS ${source} DEPFILE ${name}.d
    COMMAND ${nvcc} -c ${source} -o ${name}.o -MD -MF ${name}.d
            -I${PROJECT_SOURCE_DIR} -std=c++20 -O2 -arch=all-major -Wno-deprecated-gpu-targets
            -Xcompiler=-fPIC "$<$<NOT:$<BOOL:$ENV{NVCC_PREPEND_FLAGS}>>:-ccbin=${CMAKE_CXX_COMPILER}>"
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
endfunction()

# trainbench_bundle(FILE PATTERN) writes FILE with {"stem", "text"}, for each file that matches.
function(trainbench_bundle output pattern)
  file(GLOB paths CONFIGURE_DEPENDS ${pattern})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})
  set(entries "")
  foreach(path IN LISTS paths)
    cmake_path(GET path STEM LAST_ONLY name)
    file(READ ${path} text)
    string(APPEND entries "{\"${name}\", R\"file(${text})file\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT "@entries@" @ONLY)
  include_directories(${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# trainbench_test(NAME SOURCES ... LINK ...) makes the GoogleTest program NAME_test, which only
# the target unit_tests builds.
function(trainbench_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name}_test EXCLUDE_FROM_ALL ${ARG_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${ARG_LINK} GTest::gmock_main)
  trainbench_defaults(${name}_test)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(unit_tests ${name}_test)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()
