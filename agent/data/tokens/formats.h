// Tells what one file is: tokens of some format, text, or something else.
#pragma once

#include <optional>
#include <string>

#include "agent/data/files/file.h"

namespace trainbench::data {

struct TokenFile {
  fs::path path;
  // Such as "llm.c tokens".
  std::string format;
  int token_bytes = 1;
  int64_t header_bytes = 0;
  int64_t tokens = 0;
};

// Returns whether it is meant to hold tokens and not text. It may be damaged.
bool IsTokenFile(const fs::path& path);

// Returns whether a Megatron index lies beside the file.
bool HasIndex(const fs::path& path);
inline fs::path IndexOf(fs::path path) { return path.replace_extension(".idx"); }

// Unless `bits` is 0, a file without a header has tokens of that size. Throws InputError.
TokenFile OpenTokenFile(const fs::path& path, int bits);

// What a file is instead of text.
struct NoText {
  // Such as "a gzip file".
  std::string kind;
  std::string remedy;
};

// Returns nothing for text, in any encoding.
std::optional<NoText> WhyNoText(const fs::path& path);

}  // namespace trainbench::data
