#pragma once

#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}

namespace trainbench {

// One line, with snake_case names.
std::string MessageToJson(const google::protobuf::Message& message);

// Ignores unknown fields, which a later release may have written.
[[nodiscard]] bool JsonToMessage(std::string_view json, google::protobuf::Message& message);

// Equal for equal messages, within one process.
std::string MessageKey(const google::protobuf::Message& message);

}  // namespace trainbench
