#include "agent/worker/input/tokens.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "agent/worker/events.h"
#include "agent/worker/failure.h"
#include "common/base/files.h"
#include "common/base/text.h"

namespace trainbench::worker {
namespace {

// Smaller data stays mapped, since mapping it anew would show in the steps of a small model.
constexpr int64_t kMostResidentBytes = 16 << 20;
// A read may map the neighbouring pages too, but none beyond its own huge page.
constexpr uintptr_t kHugePageBytes = 2 << 20;

Failure Changed(const std::string& path, const std::string& problem) {
  return {Reason::kBadData, Concat(path, " ", problem, ", so it changed after it was checked"),
          "run again once it is written"};
}

// Advises on the blocks of the file that the bytes touch.
void Advise(const Array& file, std::span<const std::byte> bytes, uintptr_t block, int advice) {
  const auto origin = reinterpret_cast<uintptr_t>(file.values.get());
  const auto at = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t first = std::max(at / block * block, origin);
  const uintptr_t end =
      std::min((at + bytes.size() + block - 1) / block * block, origin + file.Bytes());
  madvise(file.values.get() + (first - origin), end - first, advice);
}

template <typename Token>
void Widen(const std::byte* in, std::span<int64_t> out) {
  for (int64_t& wide : out) {
    Token token = 0;
    std::memcpy(&token, in, sizeof token);
    wide = token;
    in += sizeof token;
  }
}

// Returns each file's path with the size of its header.
std::vector<std::pair<std::string, int64_t>> FilesOf(const SplitFiles& files) {
  if (files.input_offsets.empty()) return {{files.inputs, 0}};
  const auto list = ReadFile(files.input_offsets);
  if (!list) {
    throw Failure(Reason::kBadData, "cannot read the list of token files " + files.input_offsets,
                  "run again, so that it is written anew");
  }
  return nlohmann::json::parse(*list);
}

}  // namespace

TokenWindows::TokenWindows(const SplitFiles& files, const model::Data& data,
                           std::function<int64_t(int64_t)> window_of)
    : token_bytes_(files.token_bytes),
      length_(data.shape[0]),
      vocabulary_(data.classes),
      first_token_(files.token_offset / token_bytes_),
      window_of_(std::move(window_of)) {
  int64_t end = 0;
  for (const auto& [path, header_bytes] : FilesOf(files)) {
    const Array file = MapFile(path, "check that this node can read it");
    if (file.Bytes() < header_bytes) throw Changed(path, "is cut off");
    madvise(file.values.get(), file.Bytes(), MADV_RANDOM);
    end += (file.Bytes() - header_bytes) / token_bytes_;
    parts_.push_back({path, file, header_bytes, end});
    NoteProgress();
  }
  if (first_token_ + files.samples * length_ >= end) {
    throw Changed(files.inputs, Concat("has too few tokens for ", files.samples, " samples"));
  }
}

void TokenWindows::Read(int64_t first, std::span<int64_t> out) const {
  const bool large = parts_.back().end * token_bytes_ > kMostResidentBytes;
  for (auto part = std::ranges::upper_bound(parts_, first, {}, &Part::end); !out.empty(); ++part) {
    const int64_t start = part == parts_.begin() ? 0 : std::prev(part)->end;
    const std::span<int64_t> own = out.first(std::min(std::ssize(out), part->end - first));
    const std::span<const std::byte> bytes(
        part->file.values.get() + part->header_bytes + (first - start) * token_bytes_,
        own.size() * token_bytes_);
    // The disk then gets one request, and not one for each page.
    if (large) Advise(part->file, bytes, getpagesize(), MADV_WILLNEED);
    (token_bytes_ == 1   ? Widen<uint8_t>
     : token_bytes_ == 2 ? Widen<uint16_t>
     : token_bytes_ == 4 ? Widen<uint32_t>
                         : Widen<int64_t>)(bytes.data(), own);
    // The pages stay in the system's cache, and no longer count as this process's memory.
    if (large) Advise(part->file, bytes, kHugePageBytes, MADV_DONTNEED);
    for (const int64_t token : own) {
      if (token >= 0 && token < vocabulary_) continue;
      throw Changed(part->path,
                    Concat("holds the token ", token, ", beyond the vocabulary of ", vocabulary_));
    }
    first += std::ssize(own);
    out = out.subspan(own.size());
  }
}

void TokenWindows::Gather(std::span<const int64_t> rows, int64_t* inputs, int64_t* labels) const {
  std::vector<int64_t> window(length_ + 1);
  for (const int64_t row : rows) {
    Read(first_token_ + window_of_(row) * length_, window);
    inputs = std::copy_n(window.begin(), length_, inputs);
    labels = std::copy_n(window.begin() + 1, length_, labels);
  }
}

}  // namespace trainbench::worker
