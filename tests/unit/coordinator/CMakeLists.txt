trainbench_test(coordinator SOURCES scheduler_test.cc LINK trainbench_scheduler)
trainbench_test(slurm SOURCES slurm_plans_test.cc slurm_test.cc LINK trainbench_slurm)
