trainbench_library(
  daemon
  SOURCES child.cc conditions.cc log.cc nccl.cc network.cc outbox.cc pauses.cc python.cc rank.cc resolve.cc
          supervisor.cc thinner.cc worker_info.cc
  LINK trainbench_catalog trainbench_digest trainbench_event_loop trainbench_messages
       trainbench_program trainbench_telemetry)
trainbench_program(trainbench-agent SOURCES agent.cc allocation.cc link.cc main.cc
                   LINK trainbench_channel trainbench_daemon)
