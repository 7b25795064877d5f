#include "agent/data/tokens/formats.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "agent/data/files/bytes.h"
#include "agent/data/images/decode.h"
#include "agent/data/layouts/layout.h"
#include "common/base/npy.h"

namespace trainbench::data {
namespace {

using namespace std::string_view_literals;

constexpr const char* kUnpack = "unpack it, and name the result";
constexpr const char* kNameTokens = "name a file of tokens or of text";
constexpr const char* kSaveAsText = "save its text in a plain file";
constexpr const char* kNoImages = "choose an image workload, such as resnet18, or give text";
constexpr std::string_view kMegatronMagic = "MMIDIDX\0\0"sv;

struct Signature {
  std::string_view magic;
  const char* kind;
  const char* remedy;
};

constexpr std::array kSignatures = {
    Signature{"\x1f\x8b\x08", "a gzip file", kUnpack},
    Signature{"\x28\xb5\x2f\xfd", "a zstd file", kUnpack},
    Signature{"\xfd\x37zXZ", "an xz file", kUnpack},
    Signature{"BZh", "a bzip2 file", kUnpack},
    Signature{"7z\xbc\xaf", "a 7z archive", kUnpack},
    Signature{"PK\x03\x04", "a zip file (an archive, a document or a checkpoint)",
              "unpack it or export its text, and name the result"},
    Signature{"PAR1", "a Parquet file", kSaveAsText},
    Signature{"ARROW1", "an Arrow file", kSaveAsText},
    Signature{"GGUF", "a model's weights", kNameTokens},
    Signature{"\x80\x02\x8a\x0a", "a PyTorch checkpoint", kNameTokens},
    Signature{"\x89PNG", "an image", kNoImages},
    Signature{"\xff\xd8\xff", "an image", kNoImages},
    Signature{"\0\0\x08\x03"sv, "an IDX file of images", kNoImages},
    Signature{kMegatronMagic, "Megatron's index", "name the .bin file beside it"}};

std::string HeadOf(const File& file) {
  return file.Read(0, std::min<uint64_t>(file.Size(), 65536));
}

// A tenth of random bytes are control characters, and more of tokens.
bool IsText(std::string_view head) {
  if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff")) return true;  // It is UTF-16.
  const auto is_control = [](unsigned char byte) {
    return byte < '\b' || (byte > '\r' && byte < ' ' && byte != '\x1b');
  };
  return std::ranges::count_if(head, is_control) <= std::ssize(head) / 50;
}

// CIFAR's files have no header, but each record starts with a small label.
bool IsCifar(const fs::path& path, std::string_view head) {
  if (path.stem().native().starts_with("data_batch_") || path.stem() == "test_batch") return true;
  constexpr size_t kRecordBytes = 3074;
  std::set<char> classes;
  for (size_t at = 0; at + 1 < head.size(); at += kRecordBytes) {
    if (static_cast<uint8_t>(head[at]) >= 20 || static_cast<uint8_t>(head[at + 1]) >= 100)
      return false;
    classes.insert(head[at + 1]);
  }
  return head.size() >= 8 * kRecordBytes && classes.size() > 2;
}

// These formats can be told from bare tokens.
std::optional<NoText> ForeignKind(const fs::path& path, std::string_view head) {
  if (head.starts_with("version https://git-lfs"))
    return NoText{"a Git LFS pointer", "fetch its content with `git lfs pull`"};
  if (head.starts_with("%PDF-")) return NoText{"a PDF file", kSaveAsText};
  if (IsText(head)) return std::nullopt;
  for (const auto& [magic, kind, remedy] : kSignatures) {
    if (head.starts_with(magic)) return NoText{kind, remedy};
  }
  if (head.size() > 262 && head.substr(257, 5) == "ustar") return NoText{"a tar archive", kUnpack};
  if (IsCifar(path, head)) return NoText{"a CIFAR file of images", kNoImages};
  return std::nullopt;
}

// Each of llm.c's files starts with the date of its format, and a small version.
bool IsFromLlmC(std::string_view head) {
  if (head.size() < 8) return false;
  Cursor words(head);
  return words.Little(4) / 10'000 == 2024 && words.Little(4) < 100;
}

void RequireSize(const File& file, const TokenFile& tokens, const std::string& declarer) {
  const uint64_t held = file.Size() - std::min<uint64_t>(file.Size(), tokens.header_bytes);
  const uint64_t wanted = static_cast<uint64_t>(tokens.tokens) * tokens.token_bytes;
  if (held == wanted) return;
  throw Malformed(Concat(held < wanted ? "is cut off: " : "is too long: ", declarer, " counts ",
                         tokens.tokens, " tokens, but it holds ", held / tokens.token_bytes));
}

TokenFile OpenLlmC(const File& file, std::string_view head) {
  Cursor words(head);
  const uint64_t magic = words.Little(4), version = words.Little(4);
  const int bytes = magic == 20240520 && version == 1   ? 2
                    : magic == 20240801 && version == 7 ? 4
                                                        : 0;
  if (bytes == 0) {
    const std::map<uint64_t, const char*> kinds = {
        {20240326, "a checkpoint"},      {20240803, "a checkpoint"},
        {20240327, "a debugging state"}, {20240328, "a tokenizer"},
        {20240522, "an evaluation set"}, {20240527, "an optimizer's state"}};
    throw InputError(
        Concat(file.Path().string(), " is ",
               kinds.contains(magic) ? kinds.at(magic) : "an unknown file", " of llm.c (format ",
               magic, ", version ", version, "), and not its tokens"),
        "name a file such as fineweb_train_000001.bin, or the folder of those");
  }
  const TokenFile tokens{file.Path(), "llm.c tokens", bytes, 1024,
                         static_cast<int64_t>(words.Little(4))};
  RequireSize(file, tokens, "its header");
  return tokens;
}

TokenFile OpenMegatron(const File& file) {
  constexpr uint64_t kHeaderBytes = 34;
  const File index = File::Open(IndexOf(file.Path()));
  const std::string header = index.Read(0, kHeaderBytes);
  Cursor fields(header, 17);
  const std::map<int, int> sizes = {{1, 1}, {4, 4}, {5, 8}, {8, 2}};
  const auto size = sizes.find(fields.Byte());
  if (!header.starts_with(kMegatronMagic) || size == sizes.end()) {
    throw InputError(index.Path().string() + " is no Megatron index of tokens",
                     "move it away if it does not belong to " + file.Path().filename().string());
  }
  TokenFile tokens{file.Path(), "Megatron tokens", size->second};
  if (const uint64_t sequences = fields.Little(8); sequences > 0) {
    if (sequences > index.Size() / 12)
      throw InputError(index.Path().string() + " is cut off", kDamageAdvice);
    // The last sequence's start and length give the end.
    const uint64_t length = Cursor(index.Read(kHeaderBytes + 4 * sequences - 4, 4)).Little(4);
    const uint64_t start = Cursor(index.Read(kHeaderBytes + 12 * sequences - 8, 8)).Little(8);
    tokens.tokens = static_cast<int64_t>(start / tokens.token_bytes + length);
  }
  RequireSize(file, tokens, "its index");
  return tokens;
}

std::optional<TokenFile> AsNpyTokens(const fs::path& path, std::string_view head) {
  const auto array = ParseNpyHeader(head);
  if (!array || array->shape.size() != 1 ||
      !IsOneOf(array->type, {"|u1", "<u2", "<u4", "<i4", "<u8", "<i8"}))
    return std::nullopt;
  return TokenFile{path, "NumPy tokens", array->type.back() - '0',
                   static_cast<int64_t>(array->data_offset), array->shape[0]};
}

// No vocabulary has a million tokens, so the upper half of a wider token is next to zero, which
// every second token of real data never is. That of a label such as -100 is all ones.
int GuessTokenBytes(std::string_view head) {
  std::array<uint64_t, 4> largest{};
  Cursor halves(head);
  for (size_t i = 0; i < head.size() / 2; ++i) {
    if (const uint64_t half = halves.Little(2); half != 0xFFFF)
      largest[i % 4] = std::max(largest[i % 4], half);
  }
  const uint64_t low = std::max(largest[0], largest[2]), high = std::max(largest[1], largest[3]);
  if (low == 0 || high >= (low > 255 ? 16 : 1)) return 2;
  return largest[2] == 0 && largest[3] == 0 ? 8 : 4;
}

// Whether the bytes are tokens that were saved as this floating-point type.
template <typename Real>
bool HoldsWhole(std::string_view head) {
  std::vector<Real> values(head.size() / sizeof(Real));
  head.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(Real));
  const auto is_token = [](Real value) {
    return value == std::floor(value) && std::abs(value) < 1e6;
  };
  return std::ranges::all_of(values, is_token) &&
         std::ranges::any_of(values, [](Real value) { return value > 2; });
}

TokenFile OpenBare(const File& file, std::string_view head, int bits) {
  const std::string name = file.Path();
  if (bits == 0) {
    if (const auto foreign = ForeignKind(file.Path(), head))
      throw InputError(name + " is " + foreign->kind + ", and not tokens", foreign->remedy);
    if (IsText(head)) {
      throw InputError(name + " is named like a file of tokens, but looks like text",
                       "read it as bytes with --layout bits=8, or as tokens with bits=16");
    }
    if (HoldsWhole<float>(head) || HoldsWhole<double>(head)) {
      throw InputError(name + " holds floating-point numbers",
                       "save the tokens as uint16 or uint32");
    }
  }
  const int bytes = bits > 0 ? bits / 8 : GuessTokenBytes(head);
  if (file.Size() % bytes != 0) {
    throw InputError(Concat(name, " has ", file.Size(), " bytes, which is no whole number of ",
                            8 * bytes, "-bit tokens"),
                     Concat(kDamageAdvice, ", or give the tokens' size with --layout bits=N"));
  }
  return {name, "bare tokens", bytes, 0, static_cast<int64_t>(file.Size() / bytes)};
}

}  // namespace

bool IsTokenFile(const fs::path& path) {
  if (HasImageSuffix(path.filename().native())) return false;
  const std::string head = HeadOf(File::Open(path));
  return (SuffixOf(path) == ".bin" && !IsCifar(path, head)) || IsFromLlmC(head) ||
         AsNpyTokens(path, head);
}

bool HasIndex(const fs::path& path) {
  std::error_code missing;
  return SuffixOf(path) == ".bin" && fs::is_regular_file(IndexOf(path), missing);
}

TokenFile OpenTokenFile(const fs::path& path, int bits) {
  const File file = File::Open(path);
  if (file.Size() == 0) throw InputError(path.string() + " is empty", kDamageAdvice);
  const std::string head = HeadOf(file);
  const TokenFile tokens = Parsing(path, [&] {
    if (IsFromLlmC(head)) return OpenLlmC(file, head);
    if (HasIndex(path)) return OpenMegatron(file);
    const auto array = AsNpyTokens(path, head);
    if (!array) return OpenBare(file, head, bits);
    RequireSize(file, *array, "its header");
    return *array;
  });
  if (bits > 0 && bits != 8 * tokens.token_bytes) {
    throw InputError(Concat(path.string(), " says that its tokens have ", 8 * tokens.token_bytes,
                            " bits, and not ", bits),
                     "leave out --layout bits");
  }
  return tokens;
}

std::optional<NoText> WhyNoText(const fs::path& path) {
  const std::string head = HeadOf(File::Open(path));
  if (auto foreign = ForeignKind(path, head)) return foreign;
  if (HasImageSuffix(path.filename().native())) return NoText{"an image", kNoImages};
  if (IsText(head)) return std::nullopt;
  if (const auto array = ParseNpyHeader(head)) {
    return NoText{Concat("a NumPy array of ", Join(array->shape, "x"), " ", array->type),
                  "save tokens as one row of uint16 or uint32, or choose an image workload"};
  }
  return NoText{"binary data",
                "read it as bytes with --layout bits=8, or as bare tokens with bits=16"};
}

}  // namespace trainbench::data
