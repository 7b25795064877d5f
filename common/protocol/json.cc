#include "common/protocol/json.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/json/json.h>

#include "common/base/error.h"

namespace trainbench {

std::string MessageToJson(const google::protobuf::Message& message) {
  std::string json;
  const auto status = google::protobuf::json::MessageToJsonString(
      message, &json, {.preserve_proto_field_names = true});
  if (!status.ok()) throw Error("cannot write a message as JSON", std::string(status.message()));
  return json;
}

bool JsonToMessage(std::string_view json, google::protobuf::Message& message) {
  return google::protobuf::json::JsonStringToMessage(json, &message,
                                                     {.ignore_unknown_fields = true})
      .ok();
}

std::string MessageKey(const google::protobuf::Message& message) {
  std::string key;
  {
    google::protobuf::io::StringOutputStream output(&key);
    google::protobuf::io::CodedOutputStream coded(&output);
    coded.SetSerializationDeterministic(true);
    message.SerializeToCodedStream(&coded);
  }
  return key;
}

}  // namespace trainbench
