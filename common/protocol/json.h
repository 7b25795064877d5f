#pragma once

#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}

namespace trainbench {

// Returns one line, with snake_case names.
std::string MessageToJson(const google::protobuf::Message& message);

// Ignores unknown fields, which a later release may have written.
[[nodiscard]] bool JsonToMessage(std::string_view json, google::protobuf::Message& message);

// The key is equal for equal messages, within one process.
std::string MessageKey(const google::protobuf::Message& message);

}  // namespace trainbench
