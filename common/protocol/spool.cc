#include "common/protocol/spool.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include "common/base/error.h"

namespace trainbench {
namespace {

constexpr std::string_view kHeader = "trainbench spool 1\n";

uint32_t Checksum(std::string_view bytes) {
  return crc32(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string Word(uint32_t value) {
  std::string bytes;
  for (int shift = 0; shift < 32; shift += 8) bytes += static_cast<char>(value >> shift);
  return bytes;
}

uint32_t TakeWord(std::string_view& bytes) {
  uint32_t value = 0;
  for (int i = 3; i >= 0; --i) value = value << 8 | static_cast<unsigned char>(bytes[i]);
  bytes.remove_prefix(4);
  return value;
}

}  // namespace

std::map<std::string, uintmax_t> ListSpools(const std::filesystem::path& home) {
  std::map<std::string, uintmax_t> sizes;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(home / "spool", ignored)) {
    if (entry.path().extension() == ".spool") sizes[entry.path().stem()] = entry.file_size(ignored);
  }
  return sizes;
}

bool SpoolWriter::Removed() const { return file_ && access(path_.c_str(), F_OK) != 0; }

void SpoolWriter::Append(const v1::RunEvent& event, bool durable) {
  std::string record;
  if (!file_) {
    std::error_code ignored;  // open() reports it.
    std::filesystem::create_directories(path_.parent_path(), ignored);
    file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    record = kHeader;
    const Descriptor folder(open(path_.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
    if (file_ && folder) fsync(folder.Get());  // Or a crash could lose the file's name.
  }
  const std::string body = event.SerializeAsString();
  record += Word(body.size()) + Word(Checksum(body)) + body;
  if (!file_ || !WriteAll(file_.Get(), record) || (durable && fsync(file_.Get()) != 0)) {
    throw SystemError("write " + path_.string(), "free some space, or choose another --home");
  }
}

void SpoolWriter::Clear() {
  if (!file_) return;
  file_ = Descriptor();
  unlink(path_.c_str());
}

std::vector<v1::RunEvent> ReadSpool(const std::filesystem::path& file) {
  const std::string content = ReadFile(file).value_or("");
  std::vector<v1::RunEvent> events;
  if (!content.starts_with(kHeader)) return events;
  for (auto rest = std::string_view(content).substr(kHeader.size()); rest.size() >= 8;) {
    const uint32_t length = TakeWord(rest);
    const uint32_t checksum = TakeWord(rest);
    const std::string_view body = rest.substr(0, length);
    v1::RunEvent event;
    if (length == 0 || body.size() < length || Checksum(body) != checksum) break;
    if (!event.ParseFromString(body)) break;
    events.push_back(std::move(event));
    rest.remove_prefix(length);
  }
  return events;
}

}  // namespace trainbench
