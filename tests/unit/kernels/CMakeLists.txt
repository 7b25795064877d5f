trainbench_test(kernels SOURCES language_test.cc layers_test.cc products_test.cc streams_test.cc
                        support.cc team_test.cc wide_tiles.cc
                LINK trainbench_kernels)
