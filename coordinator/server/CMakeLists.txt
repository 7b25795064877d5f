# This part has no gRPC server, since clients link it too, to stand in for a coordinator.
trainbench_library(
  dispatcher
  SOURCES agent_registry.cc campaign_queue.cc dispatcher.cc home_lock.cc inbox.cc progress.cc
          run_tracker.cc
  LINK trainbench_program trainbench_store)

trainbench_program(
  trainbench-coordinator
  SOURCES credentials.cc hub.cc main.cc rpc_server.cc
  LINK trainbench_channel trainbench_dispatcher trainbench_event_loop OpenSSL::Crypto)
