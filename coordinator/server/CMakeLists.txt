# Without gRPC's server: clients link it too, to stand in for a coordinator.
trainbench_library(
  dispatcher
  SOURCES dispatcher.cc dispatcher_agents.cc home_lock.cc inbox.cc
  LINK trainbench_program trainbench_store)

trainbench_program(
  trainbench-coordinator
  SOURCES credentials.cc hub.cc main.cc rpc_server.cc
  LINK trainbench_channel trainbench_dispatcher trainbench_event_loop OpenSSL::Crypto)
