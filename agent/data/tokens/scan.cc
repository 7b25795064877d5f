#include "agent/data/tokens/scan.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>

#include "common/base/digest.h"

namespace trainbench::data {
namespace {

// It is part of every fingerprint.
constexpr int64_t kChunkTokens = 1 << 20;
// No vocabulary comes near it, and the protocol's counts have 32 bits.
constexpr uint64_t kMostToken = (1U << 31) - 1;

template <typename Narrow, typename Token>
std::string DigestAs(const std::vector<Token>& tokens) {
  const std::vector<Narrow> narrow(tokens.begin(), tokens.end());
  return Sha256()
      .Add(Concat(sizeof(Narrow), ':'))
      .Add({reinterpret_cast<const char*>(narrow.data()), narrow.size() * sizeof(Narrow)})
      .Hex();
}

// `ends` counts the tokens up to the end of each file.
template <typename Token>
Scan ScanChunk(const TokenFiles& files, const std::vector<int64_t>& ends, int64_t first) {
  std::vector<Token> tokens(std::min(kChunkTokens, ends.back() - first));
  Token largest = 0;
  size_t index = std::ranges::upper_bound(ends, first) - ends.begin();
  for (int64_t done = 0, count = 0; done < std::ssize(tokens); done += count, ++index) {
    const TokenFile& file = files[index];
    const int64_t left = ends[index] - first - done;
    count = std::min(std::ssize(tokens) - done, left);
    const std::string bytes = File::Open(file.path).Read(
        file.header_bytes + (file.tokens - left) * sizeof(Token), count * sizeof(Token));
    std::memcpy(&tokens[done], bytes.data(), bytes.size());
    for (int64_t i = done; i < done + count; ++i) largest = std::max(largest, tokens[i]);
    if (uint64_t{largest} > kMostToken) {
      throw InputError(
          Concat(file.path.string(), " holds the number ",
                 +static_cast<std::make_signed_t<Token>>(largest), ", which is no token"),
          "check that it holds tokens, and that they have the size that was assumed or given");
    }
  }
  const uint64_t most = largest;
  return {most <= UINT8_MAX    ? DigestAs<uint8_t>(tokens)
          : most <= UINT16_MAX ? DigestAs<uint16_t>(tokens)
                               : DigestAs<uint32_t>(tokens),
          static_cast<int64_t>(most)};
}

}  // namespace

Scan ScanTokens(const TokenFiles& files, int threads, Progress& progress) {
  if (files.empty()) return {};
  std::vector<int64_t> ends;
  for (const TokenFile& file : files)
    ends.push_back(file.tokens + (ends.empty() ? 0 : ends.back()));
  const int bytes = files[0].token_bytes;
  const auto scan_chunk = bytes == 1   ? ScanChunk<uint8_t>
                          : bytes == 2 ? ScanChunk<uint16_t>
                          : bytes == 4 ? ScanChunk<uint32_t>
                                       : ScanChunk<uint64_t>;
  std::vector<Scan> chunks((ends.back() + kChunkTokens - 1) / kChunkTokens);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    try {
      for (size_t i = next++; i < chunks.size(); i = next++) {
        chunks[i] = scan_chunk(files, ends, i * kChunkTokens);
        progress.Report([&] { return Concat("checking tokens: ", 100 * i / chunks.size(), " %"); });
      }
    } catch (const std::exception&) {
      next = chunks.size();  // The other threads stop too.
      throw;
    }
  };
  std::vector<std::future<void>> workers(std::min<size_t>(threads, chunks.size()));
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) worker.get();

  Sha256 digest;
  int64_t largest = 0;
  for (const Scan& chunk : chunks) {
    digest.Add(chunk.digest);
    largest = std::max(largest, chunk.largest_token);
  }
  return {digest.Hex(), largest};
}

}  // namespace trainbench::data
