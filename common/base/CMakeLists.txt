trainbench_library(base SOURCES cell.cc error.cc files.cc npy.cc process.cc quantities.cc random.cc
                                removal_on_signal.cc table.cc text.cc)
if(NOT TRAINBENCH_WORKER_ONLY)
  trainbench_library(digest SOURCES digest.cc LINK trainbench_base OpenSSL::Crypto)
  trainbench_library(event_loop SOURCES event_loop.cc LINK Threads::Threads)
  find_package(CURL REQUIRED GLOBAL)
  trainbench_library(http SOURCES http.cc LINK trainbench_base CURL::libcurl)
  trainbench_library(program SOURCES program.cc LINK trainbench_base spdlog::spdlog CLI11::CLI11)
endif()
