trainbench_test(daemon SOURCES networks_test.cc outbox_test.cc pauses_test.cc LINK trainbench_daemon trainbench_scheduler)
