trainbench_library(messages SOURCES connection.cc interfaces.cc json.cc secrets.cc spool.cc
                   LINK trainbench_run trainbench_protocol nlohmann_json::nlohmann_json ZLIB::ZLIB)
trainbench_library(channel SOURCES channel.cc LINK trainbench_messages trainbench_services)
