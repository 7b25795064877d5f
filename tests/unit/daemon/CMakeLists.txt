trainbench_test(daemon SOURCES agent_test.cc diagnosis_test.cc networks_test.cc outbox_test.cc pauses_test.cc
                peaks_test.cc thinner_test.cc watchdog_test.cc LINK trainbench_daemon trainbench_scheduler)
