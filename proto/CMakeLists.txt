set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

function(trainbench_messages name)
  list(TRANSFORM ARGN REPLACE ".+" "trainbench/v1/\\0.proto")
  add_library(trainbench_${name} STATIC ${ARGN})
  set_property(GLOBAL APPEND PROPERTY TRAINBENCH_TARGETS trainbench_${name})
  protobuf_generate(TARGET trainbench_${name} IMPORT_DIRS . PROTOC_OUT_DIR ${generated})
  target_include_directories(trainbench_${name} SYSTEM PUBLIC ${generated})
  target_link_libraries(trainbench_${name} PUBLIC protobuf::libprotobuf)
endfunction()

trainbench_messages(proto spec events node)

trainbench_messages(protocol agent campaign check control plan)
target_link_libraries(trainbench_protocol PUBLIC trainbench_proto)

trainbench_messages(services services transfer)
protobuf_generate(
  TARGET trainbench_services PROTOS trainbench/v1/services.proto IMPORT_DIRS .
  PROTOC_OUT_DIR ${generated} LANGUAGE grpc GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
target_link_libraries(trainbench_services PUBLIC trainbench_protocol gRPC::grpc++)
