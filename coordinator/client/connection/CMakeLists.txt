trainbench_library(connection
  SOURCES client.cc interruption.cc own_agent.cc remote.cc sharing.cc transfer.cc
  LINK trainbench_channel trainbench_dispatcher)
