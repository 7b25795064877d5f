# hwloc's pkg-config file asks for libxml2's, which we do not otherwise need.
find_library(HWLOC_LIBRARY hwloc REQUIRED)

trainbench_library(telemetry
  SOURCES cgroup.cc firmware.cc infiniband.cc inspection.cc inspector.cc kernel_files.cc memory.cc
          meter.cc node.cc occupancy.cc placement.cc ports.cc processes.cc rapl.cc system.cc
          topology.cc
          nvml/memory_errors.cc nvml/nvlink.cc nvml/nvml.cc nvml/pcie.cc nvml/xids.cc
  LINK trainbench_base trainbench_protocol ${HWLOC_LIBRARY} ${CMAKE_DL_LIBS})
