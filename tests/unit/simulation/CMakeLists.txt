trainbench_test(simulation SOURCES inbox_test.cc simulation_test.cc upgrade_test.cc
                LINK trainbench_daemon trainbench_dispatcher)
