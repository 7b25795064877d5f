find_package(Iconv REQUIRED)

# Each file in workloads/ becomes the bundled workload of its name.
trainbench_bundle(bundled_workloads.inc workloads/*.yaml)

trainbench_library(catalog
  SOURCES catalog.cc fields.cc fit.cc layers.cc lower.cc network_builder.cc networks.cc optimizer.cc
          parameters.cc plain_text.cc rotary.cc transformer_layers.cc yaml.cc
  LINK trainbench_digest trainbench_model yaml-cpp::yaml-cpp Iconv::Iconv)

# It is apart, so that only the programs that take a user's target link libcurl.
trainbench_library(targets
  SOURCES targets.cc hugging_face/config.cc hugging_face/families.cc hugging_face/gpt2.cc
          hugging_face/hub.cc hugging_face/keys.cc hugging_face/llama.cc hugging_face/rope.cc
  LINK trainbench_catalog trainbench_http)
