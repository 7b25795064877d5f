#include <gmock/gmock.h>
#include <zlib.h>

#include <fstream>
#include <numeric>
#include <span>

#include "agent/data/decoding.h"
#include "agent/data/files/bytes.h"
#include "agent/data/files/cells.h"
#include "agent/data/files/lines.h"
#include "agent/data/images/decode.h"
#include "agent/data/layouts/recognise.h"
#include "common/base/npy.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/catalog/datasets/known.h"

namespace trainbench::data {
namespace {

using namespace std::string_literals;
using Files = std::vector<std::pair<std::string, std::string>>;

// Over the top left `height` x `width` pixels of an RGB image.
double Mean(const Image& image, int channel, int64_t height, int64_t width) {
  double sum = 0;
  for (int64_t y = 0; y < height; ++y) {
    const uint8_t* row = image.Row(y);
    for (int64_t x = 0; x < width; ++x) sum += row[3 * x + channel];
  }
  return sum / (height * width);
}

TEST(SamplesTest, EveryImageDecodesToItsExpectedValues) {
  const auto table = ReadFile(SAMPLES "/expected.tsv");
  if (!table) GTEST_SKIP() << "the sample files are not beside this checkout";
  const std::vector<std::string> lines = Split(Trim(*table), '\n');
  ASSERT_EQ(lines.size(), 1U + 275);
  for (const std::string& line : std::span(lines).subspan(1)) {
    SCOPED_TRACE(line);
    const std::vector<std::string> want = Split(line, '\t');
    Image image = LoadImage(fs::path(SAMPLES) / want[0]);
    const auto [channels, height, width] = image.shape;
    image = Convert(std::move(image), {3, height, width});
    const bool turned = std::stoi(want[3]) >= 5;
    EXPECT_EQ(width, std::stoi(want[turned ? 2 : 1]));
    EXPECT_EQ(height, std::stoi(want[turned ? 1 : 2]));
    const bool lossless = want[8] != "-";
    const double tolerance = lossless ? 0.051 : 1;
    double corner = 0;
    for (int c = 0; c < 3; ++c) {
      EXPECT_NEAR(Mean(image, c, height, width), std::stod(want[4 + c]), tolerance);
      corner += Mean(image, c, (height + 1) / 2, (width + 1) / 2) / 3;
    }
    EXPECT_NEAR(corner, std::stod(want[7]), tolerance);
    if (lossless) {
      EXPECT_EQ(crc32(0, image.Row(0), image.bytes.size()), std::stoul(want[8], nullptr, 16));
    }
  }
}

TEST(SamplesTest, MnistHasItsKnownSums) {
  if (!fs::exists(SAMPLES)) GTEST_SKIP() << "the sample files are not beside this checkout";
  Progress progress([](const std::string&) {});
  const fs::path parent = testing::TempDir() + "mnist-" + RandomHex(8);
  fs::create_directory(parent);
  Scratch scratch(parent);
  Listing listing = ListSource(SAMPLES "/mnist", "", progress);
  const LabelledImages split =
      OpenDataset(listing.root, {{}, scratch, progress}).splits.at(Role::kTest);
  EXPECT_THAT(std::vector(split.labels.begin(), split.labels.begin() + 10),
              testing::ElementsAre(7, 2, 1, 0, 4, 1, 4, 9, 5, 9));
  const auto sum = [](const Image& image) {
    return std::accumulate(image.Row(0), image.Row(28), 0);
  };
  EXPECT_EQ(sum(split.load(0)), 18'454);
  int64_t total = 0;
  for (size_t i = 0; i < split.labels.size(); ++i) total += sum(split.load(i));
  EXPECT_EQ(total, 264'923'200);
  fs::remove_all(parent);
}

TEST(ImageTest, ReadsHandMadeBitmaps) {
  const std::string bmp = "BM\0\0\0\0\0\0\0\0\x3e\0\0\0\x28\0\0\0\3\0\0\0\2\0\0\0\1\0"s;
  const std::string palette = std::string(12, '\0') + "\2\0\0\0\0\0\0\0\x09\x09\x09\0\7\7\7\0"s;
  const struct {
    const char* name;
    std::string bytes;
    std::string grey;
  } cases[] = {
      {"text PGM", "P2 # a comment\n2 1\n15\n0 15", "\0\xff"s},
      {"text PBM", "P1\n3 1\n101", "\0\xff\0"s},
      {"16-bit PGM", "P5 1 1 65535\n\x12\xff", "\x12"},
      {"RLE8", bmp + "\x08\0\1\0\0\0"s + palette + "\3\1\0\0\0\3\0\1\0\0\0\1"s, "\x09\7\x09\7\7\7"},
      {"RLE4", bmp + "\4\0\2\0\0\0"s + palette + "\3\x10\0\0\0\3\1\0\0\1"s, "\x09\7\x09\7\x09\7"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    const Image image = DecodeImage(c.bytes);
    EXPECT_EQ(Convert(image, {1, image.shape.height, image.shape.width}).bytes, c.grey);
  }
}

TEST(ListingTest, OrdersNumbersByValue) {
  std::vector<std::string> names = {"b", "a10", "a2", "a02", "a", "10", "9x"};
  std::ranges::sort(names, NaturalLess);
  EXPECT_THAT(names, testing::ElementsAre("9x", "10", "a", "a02", "a2", "a10", "b"));
}

TEST(LinesTest, EndsLinesInEveryWay) {
  const std::string chunk((1 << 16) - 1, 'x');  // With one more byte, as much as is read at once.
  const struct {
    const char* name;
    std::string bytes;
    Words want;
  } cases[] = {
      {"empty", "", {}},
      {"mixed ends", "a\nb\r\nc\rd", {"a", "b", "c", "d"}},
      {"blank lines", "\n\r\n\r\ra\r\n", {"", "", "", "", "a"}},
      {"UTF-16", "\xff\xfe\xe4\0\r\0\n\0\x0a\x4e"s, {"\u00e4", "\u4e0a"}},
      {"big-endian UTF-16 without a mark", "\0a\0\n\0b"s, {"a", "b"}},
      {"marks of joined files", "\ufeffa\n\ufeffb", {"a", "b"}},
      {"an end across two reads", chunk + "\r\na", {chunk, "a"}},
      {"a line across two reads", chunk + "yz\na", {chunk + "yz", "a"}},
  };
  const fs::path file = testing::TempDir() + "lines-" + RandomHex(8);
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    WriteFileAtomically(file, c.bytes);
    Lines lines(file, 1 << 20);
    Words got;
    for (std::string line; lines.Read(line);) got.push_back(line);
    EXPECT_EQ(got, c.want);
    EXPECT_EQ(lines.Number(), c.want.size());
  }
  std::string line;
  EXPECT_THROW(Lines(file, 100).Read(line), Malformed);
  fs::remove(file);
}

TEST(CellsTest, ParsesQuotes) {
  const struct {
    const char* record;
    char separator;
    Words want;
  } cases[] = {
      {R"(1,"a, b",2)", ',', {"1", "a, b", "2"}},
      {R"( "say ""hi""" ;;x;;)", ';', {R"(say "hi")", "", "x"}},
      {R"(5" disk,x )", ',', {R"(5" disk)", R"(x)"}},
      {R"(a   "b c" d)", ' ', {"a", "b c", "d"}},
      {"\t'a'\t\u00e0", '\t', {"", "a", "\u00e0"}},
  };
  Words cells;
  for (const auto& c : cases) {
    SCOPED_TRACE(c.record);
    EXPECT_TRUE(SplitCells(c.record, c.separator, cells));
    EXPECT_EQ(cells, c.want);
  }
  EXPECT_FALSE(SplitCells(R"(1,"a,2)", ',', cells));
}

TEST(KnownSetsTest, AllDownloadsUseHttps) {
  for (const datasets::KnownSet& set : datasets::KnownSets())
    EXPECT_THAT(set.urls, testing::Each(testing::StartsWith("https://"))) << set.name;
}

// Cuts the bytes off, or changes, drops or repeats some. It favours the two ends, where the
// structure is.
std::string Mutant(std::string bytes, uint64_t seed) {
  const Random random(seed, Stream::kSyntheticData);
  uint64_t draws = 0;
  const auto below = [&](uint64_t bound) { return random.Below(draws++, bound); };
  for (uint64_t edits = 1 + below(3); edits > 0 && !bytes.empty(); --edits) {
    const size_t depth = below(std::min<size_t>(bytes.size(), 200));
    const size_t at = below(3) > 0 ? depth : bytes.size() - 1 - depth;
    switch (below(6)) {
      case 0:
        bytes.resize(below(bytes.size()));
        break;
      case 1:
        bytes.erase(at, 1 + below(4));
        break;
      case 2:
        bytes.insert(at, bytes.substr(below(bytes.size()), 8));
        break;
      case 3:
        bytes[at] = "\0\1\x7f\x80\xff"[below(5)];
        break;
      default:
        bytes[at] = static_cast<char>(below(256));
    }
  }
  return bytes;
}

// As Python 2 and NumPy wrote CIFAR-10.
std::string CifarPickle() {
  return "\x80\2}q\1(U\4dataq\2cnumpy.core.multiarray\n_"
         "reconstruct\nq\3cnumpy\nndarray\nq\4K\0\x85U\1b\x87Rq\5(K\1"
         "K\2M\0\x0c\x86"
         "cnumpy\ndtype\nq\6U\2u1K\0K\1\x87Rq\7(K\3U\1|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb\x89T\0\x18\0\0"s +
         std::string(2 * 3072, '\x21') + "tbU\6labelsq\x08]q\x09(K\0K\1eu."s;
}

struct Reader {
  const char* name;
  Files files;
};

void PrintTo(const Reader& reader, std::ostream* out) { *out << reader.name; }

class MutationTest : public testing::TestWithParam<Reader> {
 protected:
  void SetUp() override { fs::create_directories(root_ / "set"); }
  void TearDown() override { fs::remove_all(root_); }

  void Write(const std::string& name, const std::string& bytes) const {
    fs::remove(root_ / "set" / name);  // Overwriting would make ext4 wait for the disk.
    std::ofstream(root_ / "set" / name) << bytes;
  }

  Prepared Read() {
    Scratch scratch(root_);
    Listing listing = ListSource(root_ / "set", "", progress_);
    const Dataset dataset = OpenDataset(listing.root, {{}, scratch, progress_});
    return Decode(Select(dataset, {}, "set"), {}, progress_);
  }

  const fs::path root_ = testing::TempDir() + "mutants-" + RandomHex(8);
  Progress progress_{[](const std::string&) {}};
};

TEST_P(MutationTest, GivesAResultOrAnInputError) {
  const Files& files = GetParam().files;
  for (const auto& [name, bytes] : files) Write(name, bytes);
  const Prepared sound = Read();
  ASSERT_EQ(sound.train + sound.test, 2);
  int refused = 0;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    const auto& [name, bytes] = files[seed % files.size()];
    Write(name, Mutant(bytes, seed));
    try {
      EXPECT_GT(Read().train, 0) << "seed " << seed;
    } catch (const InputError&) {
      ++refused;
    }
    Write(name, bytes);
  }
  EXPECT_GT(refused, 300);
}

INSTANTIATE_TEST_SUITE_P(
    Readers, MutationTest,
    testing::Values(
        Reader{"Idx",
               {{"images", "\0\0\x08\3\0\0\0\2\0\0\0\2\0\0\0\2stuvwxyz"s},
                {"labels", "\0\0\x08\1\0\0\0\2\0\1"s}}},
        Reader{"Npy",
               {{"x.npy", NpyHeader("|u1", {2, 2, 2, 3}) + std::string(24, 'x')},
                {"y.npy", NpyHeader("<i2", {2}) + "\0\0\1\0"s}}},
        Reader{"CifarBinary",
               {{"test_batch.bin", std::string(3073, '\0') + std::string(3073, '\1')}}},
        Reader{"CifarPickle",
               {{"test_batch", CifarPickle()},
                {"batches.meta", "\x80\2}U\x0blabel_names](U\1aU\1bes."}}},
        Reader{"Csv",
               {{"digits.csv",
                 "Digits\r\nlabel;p1;p2;p3;p4\r\n0;1;2;\"3\";4\r\n\r\n1;5,0;6;7;255\r\n"}}}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace trainbench::data
