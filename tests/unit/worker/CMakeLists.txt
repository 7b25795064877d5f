trainbench_test(worker SOURCES batch_test.cc input_test.cc loop_test.cc spec_test.cc
                LINK trainbench_catalog trainbench_worker)
trainbench_test(slide SOURCES slide_test.cc LINK trainbench_slide)
trainbench_test(storage SOURCES storage_test.cc LINK trainbench_worker)

# For tests/e2e/test_steady.py, which holds its decisions against Python's.
add_executable(steady EXCLUDE_FROM_ALL steady_main.cc)
target_link_libraries(steady PRIVATE trainbench_worker)
trainbench_defaults(steady)
set_target_properties(steady PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(unit_tests steady)

if(TRAINBENCH_WITHOUT_LIBTORCH)
  return()
endif()
trainbench_test(rehearsal SOURCES rehearsal_test.cc LINK trainbench_libtorch)
foreach(property IN ITEMS INCLUDE_DIRECTORIES COMPILE_DEFINITIONS)
  set_property(TARGET rehearsal_test APPEND PROPERTY ${property}
               $<TARGET_PROPERTY:trainbench_libtorch,${property}>)
endforeach()
