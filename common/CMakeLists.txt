trainbench_library(core SOURCES core/cell.cc core/error.cc core/files.cc core/npy.cc
                                core/process.cc core/quantities.cc core/random.cc core/table.cc
                                core/text.cc)
add_subdirectory(model)

if(NOT TRAINBENCH_WORKER_ONLY)
  trainbench_library(digest SOURCES core/digest.cc LINK trainbench_core OpenSSL::Crypto)
  add_subdirectory(catalog)
  add_subdirectory(catalog/datasets)
  add_subdirectory(rpc)
endif()
