trainbench_library(messages SOURCES connection.cc data_command.cc interfaces.cc json.cc secrets.cc spool.cc
                           traces.cc
                   LINK trainbench_run trainbench_protocol nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_link_libraries(trainbench_messages PRIVATE trainbench_catalog)
trainbench_library(channel SOURCES channel.cc LINK trainbench_messages trainbench_services)
