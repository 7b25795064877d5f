trainbench_test(coordinator SOURCES scheduler_test.cc LINK trainbench_scheduler)
trainbench_test(slurm SOURCES slurm_plans_test.cc slurm_test.cc LINK trainbench_slurm)
trainbench_test(options SOURCES option_page_test.cc round_trip_test.cc LINK trainbench_request)
target_compile_definitions(options_test PRIVATE SOURCE_DIRECTORY="${PROJECT_SOURCE_DIR}")
