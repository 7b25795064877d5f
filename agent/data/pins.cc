#include "agent/data/pins.h"

#include <openssl/evp.h>

#include <array>
#include <boost/algorithm/hex.hpp>

#include "agent/data/files/bytes.h"
#include "agent/data/files/lines.h"
#include "agent/data/files/listing.h"
#include "common/base/digest.h"
#include "common/base/text.h"

namespace trainbench::data {
namespace {

std::string Sha256Of(const File& file) {
  constexpr uint64_t kChunkBytes = 1 << 20;
  Sha256 digest;
  for (uint64_t at = 0, size = file.Size(); at < size; at += kChunkBytes)
    digest.Add(file.Read(at, std::min(kChunkBytes, size - at)));
  return digest.Hex();
}

std::string Md5Of(const File& file) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  size_t size = 0;
  EVP_Q_digest(nullptr, "MD5", nullptr, file.Map().get(), file.Size(), digest.data(), &size);
  return boost::algorithm::hex_lower(std::string(digest.begin(), digest.begin() + size));
}

}  // namespace

bool Matches(const fs::path& path, const datasets::PinnedFile& pin) {
  try {
    const File file = File::Open(path);
    if (!pin.md5.empty()) return Md5Of(file) == pin.md5;
    if (file.Size() == pin.bytes && Sha256Of(file) == pin.sha256) return true;
    if (pin.unpacked_sha256.empty()) return false;
    Sha256 unpacked;
    Inflater in(path);
    for (std::string_view chunk; !(chunk = in.Next()).empty();) unpacked.Add(chunk);
    return unpacked.Hex() == pin.unpacked_sha256;
  } catch (const InputError&) {
    return false;
  }
}

std::vector<datasets::PinnedFile> CustomPins(const std::string& name) {
  constexpr size_t kMostLineBytes = 4096;
  const auto path = Environment("TRAINBENCH_DATA_PINS");
  if (!path) return {};
  const char* advice = "TRAINBENCH_DATA_PINS must name a file of lines 'SET FILE BYTES SHA256'";
  if (!ReadFile(*path)) throw InputError("cannot read " + *path, advice);
  std::vector<datasets::PinnedFile> pins;
  Lines lines(*path, kMostLineBytes);
  for (std::string line; Parsing(*path, [&] { return lines.Read(line); }, advice);) {
    if (Trim(line).empty() || Trim(line).starts_with('#')) continue;
    std::string set;
    datasets::PinnedFile pin;
    std::istringstream words(line);
    if (!(words >> set >> pin.name >> pin.bytes >> pin.sha256) || IsStray(pin.name) ||
        pin.name.find('/') != std::string::npos) {
      throw InputError(*path + " has the line '" + line + "'", advice);
    }
    pin.sha256 = Lowercase(pin.sha256);
    if (set == name) pins.push_back(pin);
  }
  return pins;
}

}  // namespace trainbench::data
