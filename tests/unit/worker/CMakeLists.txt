trainbench_test(worker SOURCES batch_test.cc input_test.cc loop_test.cc spec_test.cc
                LINK trainbench_catalog trainbench_worker)
trainbench_test(slide SOURCES slide_test.cc LINK trainbench_slide)

if(TRAINBENCH_WITHOUT_LIBTORCH)
  return()
endif()
trainbench_test(rehearsal SOURCES rehearsal_test.cc LINK trainbench_libtorch)
foreach(property IN ITEMS INCLUDE_DIRECTORIES COMPILE_DEFINITIONS)
  set_property(TARGET rehearsal_test APPEND PROPERTY ${property}
               $<TARGET_PROPERTY:trainbench_libtorch,${property}>)
endforeach()
