trainbench_library(messages SOURCES connection.cc interfaces.cc json.cc secrets.cc spool.cc
                   LINK trainbench_core trainbench_protocol nlohmann_json::nlohmann_json ZLIB::ZLIB)
trainbench_library(event_loop SOURCES event_loop.cc LINK Threads::Threads)
trainbench_library(channel SOURCES channel.cc LINK trainbench_messages trainbench_services)
trainbench_library(program SOURCES program.cc LINK trainbench_core spdlog::spdlog CLI11::CLI11)
