find_package(Iconv REQUIRED)

# Each file in workloads/ becomes the bundled workload of its name.
trainbench_bundle(bundled_workloads.inc workloads/*.yaml)

trainbench_library(catalog
  SOURCES catalog.cc fields.cc layers.cc lower.cc network_builder.cc networks.cc optimizer.cc
          parameters.cc plain_text.cc rotary.cc transformer_layers.cc yaml.cc
  LINK trainbench_digest trainbench_model yaml-cpp::yaml-cpp Iconv::Iconv)
