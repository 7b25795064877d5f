# hwloc's pkg-config file asks for libxml2's, which we do not otherwise need.
find_library(HWLOC_LIBRARY hwloc REQUIRED)

trainbench_library(telemetry
  SOURCES cgroup.cc kernel_files.cc memory.cc meter.cc node.cc nvml/nvml.cc occupancy.cc placement.cc
          processes.cc rapl.cc system.cc topology.cc
  LINK trainbench_base trainbench_proto ${HWLOC_LIBRARY} ${CMAKE_DL_LIBS})
