#pragma once

#include "common/base/version.h"
#include "common/run/vocabulary.h"
#include "trainbench/v1/agent.pb.h"

namespace trainbench {

// Returns that of an agent which has every engine, and may run any script.
inline v1::Hello MakeHello(const std::string& name, uint32_t cores, int gpus,
                           uint64_t memory_bytes = uint64_t{64} << 30) {
  v1::Hello hello;
  hello.set_protocol_version(kProtocolVersion);
  hello.set_name(name);
  hello.set_incarnation(name);
  hello.add_script_directories("/");
  v1::Node& node = *hello.mutable_node();
  node.set_cpu_model("X");
  node.set_cores(cores);
  node.set_hardware_threads(gpus > 0 ? 2 * cores : cores);
  node.set_memory_bytes(memory_bytes);
  for (int i = 0; i < gpus; ++i) {
    v1::Gpu& gpu = *node.add_gpus();
    gpu.set_name("A100");
    gpu.set_memory_bytes(memory_bytes / 4);
  }
  for (const std::string& engine : AllNames<run::Engine>()) {
    hello.mutable_worker()->add_engines(engine);
    (*hello.mutable_frameworks())[engine] = "1";
  }
  (*hello.mutable_frameworks())["python"] = "3";
  hello.mutable_worker()->add_devices("cuda");
  hello.mutable_worker()->add_backends("nccl");
  return hello;
}

}  // namespace trainbench
