#include "agent/data/files/inflater.h"

#include <zlib.h>

#include "common/base/text.h"

namespace trainbench::data {

Inflater::Inflater(const fs::path& path)
    : path_(path), buffer_(kChunkBytes, '\0'), file_(gzopen(path.c_str(), "rbe"), gzclose) {
  if (!file_) throw UnreadableError(path);
  gzbuffer(file_.get(), kChunkBytes / 2);
}

bool Inflater::Gzipped() const { return gzdirect(file_.get()) == 0; }

std::string_view Inflater::Next() {
  gzFile file = file_.get();
  // zlib reports a cut along with the last bytes, and forgets it at the next read.
  if (status_ == Z_OK) {
    const int count = gzread(file, buffer_.data(), buffer_.size());
    gzerror(file, &status_);
    if (count > 0) RefuseBomb(path_, gzoffset(file), gztell(file));
    if (count > 0 || status_ == Z_OK) return {buffer_.data(), static_cast<size_t>(count)};
  }
  if (status_ == Z_ERRNO) throw UnreadableError(path_);
  throw InputError(path_.string() + (status_ == Z_BUF_ERROR ? " is cut off" : " is damaged"),
                   kDamageAdvice);
}

std::string Head(const fs::path& path) {
  try {
    return std::string(Inflater(path).Next());
  } catch (const InputError&) {
    return "";
  }
}

void RefuseBomb(const fs::path& path, uint64_t packed, uint64_t unpacked) {
  constexpr uint64_t kMostRatio = 200;
  constexpr uint64_t kAlwaysAllowed = 256 << 20;
  if (unpacked > kAlwaysAllowed && unpacked / kMostRatio > packed) {
    throw InputError(Concat(path.string(), " unpacks to more than ", kMostRatio, " times its size"),
                     "if you trust it, unpack it yourself and name the result");
  }
}

}  // namespace trainbench::data
