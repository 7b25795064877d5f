trainbench_test(base SOURCES process_test.cc random_test.cc removal_on_signal_test.cc secrets_test.cc table_test.cc text_test.cc
                     LINK trainbench_base trainbench_digest trainbench_messages)
