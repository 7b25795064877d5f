#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "common/base/files.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/catalog/catalog.h"
#include "common/catalog/yaml.h"
#include "tests/unit/catalog/support.h"

namespace trainbench::catalog {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

std::string Lowered(const std::string& yaml) {
  return model::CanonicalJson(Lower({"my.yaml", yaml}, {}));
}

std::string Repeated(const std::string& text, size_t times) {
  return Join(std::vector(times, text), "");
}

TEST(DescriptionTest, AWrongLayerIsRefusedWithItsLineAndShapes) {
  const struct {
    const char* layer;
    const char* want;
  } cases[] = {
      {"dense: 10",
       "layer dense1 needs a vector or a sequence, but conv1 gives [4, 6, 6]; put 'flatten' "
       "before it"},
      {"conv: {filters: 8, kernel: 7}",
       "layer conv2 needs an image of at least 7x7, but conv1 gives [4, 6, 6]"},
      {"residual: [{conv: 4}]",
       "layer residual1 needs the shape of its input, [4, 6, 6], but conv2 gives [4, 4, 4]"},
      {"concat: [[], [max_pool]]",
       "layer concat1 needs branches that differ from the first, [4, 6, 6], only in the first "
       "dimension, but max_pool1 gives [4, 3, 3]"},
      {"concat: [[relu]]", "layer concat1 needs two or more branches"},
      {"reshape: [5, -1]", "layer reshape1 needs values that fill [5, -1], but conv1 gives"},
      {"reshape: [0, -1]", "layer reshape1 needs values that fill [0, -1]"},
      {"recurrent: 8", "layer recurrent1 needs a sequence [steps, width], but conv1 gives"},
      {"embedding: 8", "layer embedding1 needs tokens"},
      {"relu", "the output must be [10], but layer relu1 gives [4, 6, 6]"},
      {"maxpool: 2", "unknown layer 'maxpool'; did you mean 'max_pool'?"},
      {"conv: {filter: 8}", "unknown conv setting 'filter'; did you mean 'filters'?"},
      {"conv: {kernel: 1}", "conv needs 'filters'"},
      {"conv", "conv needs 'filters'"},
      {"conv: 0", "'conv' must be a whole number from 1 to 16777216, not '0'"},
      {"conv: $clases", "unknown variable 'clases'; did you mean 'classes'?"},
      {"conv: $classes / 4", "'conv' must be a whole number from 1 to 16777216, not '2.5'"},
      {"conv: $classes / 0", "'conv' must be a whole number"},
      {"conv: $classes +", "cannot work out '$classes +'"},
      {"conv: [1, 2]", "expected a single value for 'conv', but found a list"},
      {"conv: {filters: 1, bias: maybe}", "'bias' must be true or false, not 'maybe'"},
      {"conv: {filters: 1, pad: 1000000}", "layer conv2 has a tensor of [1, 2000004, 2000004]"},
      {"conv: {filters: 1, Filters: 2}", "'filters' is given twice"},
      {"max_pool: {kernel: 2, pad: 2}", "'pad' is over half the kernel"},
      {"dropout: 1", "'dropout' must be a number of at least 0 and below 1"},
      {"relu: 3", "relu takes no settings"},
      {"{conv: 8, kernel: 1}", "expected one name, or one name with its settings"},
      {"use: stem", "unknown block 'stem'"},
      {"repeat: {layers: [relu]}", "repeat needs either 'times' or 'over'"},
      {"repeat: {over: {a: [1, 2], b: [1]}, layers: []}", "'b' has 1 values, not 2"},
      {"repeat: {times: 20000, layers: [relu]}", "the model grows beyond 10000 layers"},
      {"repeat: {times: 9999999, layers: [{repeat: {times: 9999999, layers: []}}]}",
       "the model grows beyond"},
  };
  for (const auto& c : cases) {
    const std::string yaml = Concat(
        "input: [1, 8, 8]\noptimizer: {sgd: 0.1}\nbatch: 4\nlayers:\n  - conv: 4\n  - ", c.layer);
    EXPECT_THAT(Refusal([&] { Lowered(yaml); }), StartsWith(Concat("my.yaml, line 6: ", c.want)));
  }
}

TEST(DescriptionTest, RefusesWhatCannotBeTrained) {
  const std::string tokens = "input: {tokens: 4, vocabulary: 6}\n";
  const std::pair<std::string, const char*> cases[] = {
      {"input: 4\nlayer: []", "line 2: unknown key 'layer'; did you mean 'layers'?"},
      {"layers: []", "the description needs 'input'"},
      {"input: [28, 28, 1]\nlayers: []", "1 or 3 channels, not [28, 28, 1]"},
      {"input: [64, 1, 28, 28]\nlayers: []", "leave out the batch"},
      {"input: 10\nlayers: [relu]", "'layers' has nothing to train"},
      {"input: 4\nobjective: clasify", "did you mean 'classify'?"},
      {"input: 4\nobjective: next_token", "go only with each other"},
      {"input: 4\nnoise: 3\nlayers: []", "'noise' has no use with the objective classify"},
      {"input: 4\nobjective: reconstruct\nlayers: [{dense: 3}]", "the output must be [4]"},
      {"input: 4\nblocks: {a: [{use: a}]}\nlayers: [{use: a}]", "no block uses itself"},
      {"input: 4\nlayers: [{dense: {units: 10, tied: yes}}]", "no embedding comes before it"},
      {"input: 4\nnoise: 2\ngenerator: [{dense: 4}]\ndiscriminator: [{dense: 1}]",
       "the discriminator must give a probability"},
      {"input: [16777216, 1]\nlayers: [{repeat: {times: 200, layers: [{attention: 1}]}}, "
       "{select: 0}, {dense: 10}]",
       "more than 10^17 multiply-adds"},
      {tokens + "layers: [{dense: 6}]", "put an embedding before it"},
      {tokens + "layers: [{embedding: 6}, {attention: 4}]", "divides into 4 heads"},
      {tokens + "layers: [{embedding: 6}, {attention: {heads: 1, cross: true}}]", "has no encoder"},
      {tokens + "layers: [{embedding: 6}, {select: 4}]", "needs more than 4 steps"},
      {tokens + "layers: [{embedding: 6}, {dense: 2}, {dense: {units: 6, tied: true}}]",
       "needs a weight of [6, 2], but embedding1.weight is [6, 6]"},
      {"input: {tokens: 4, vocabulary: 6, source_tokens: 2}\nencoder: [{embedding: 6}]\n"
       "layers: [{embedding: 6}]",
       "no layer reads the encoder"},
  };
  for (const auto& [yaml, want] : cases) {
    EXPECT_THAT(Refusal([&] { Lowered(yaml + "\noptimizer: {sgd: 0.1}\nbatch: 4"); }),
                HasSubstr(want));
  }
}

TEST(DescriptionTest, TheManualsExampleLowersAndFailsAsItSays) {
  const std::string manual = ReadFile(SOURCE_DIRECTORY "/docs/your-own-model.md").value();
  const size_t start = manual.find("summary:");
  std::string yaml = manual.substr(start, manual.find("```", start) - start);
  EXPECT_EQ(model::ParameterCount(Lower({"my-model.yaml", yaml}, {{"width", "8"}})),
            224 + 2 * (16 + 584) + 90);
  const std::string_view flatten = "  - flatten\n";
  yaml.erase(yaml.find(flatten), flatten.size());
  EXPECT_THAT(manual, HasSubstr(Refusal([&] { Lower({"my-model.yaml", yaml}, {}); }) + "\n```"));
}

TEST(DescriptionTest, ReadsYamlAsPeopleSaveIt) {
  const std::string clean = Bundled("resnet50").yaml;
  const auto with_line_ends = [&](const char* end) { return Join(Split(clean, '\n'), end); };
  std::string upper, little = "\xFF\xFE", big = "\xFE\xFF", no_break;
  for (const char c : with_line_ends("\r\n")) {
    upper += static_cast<char>(std::toupper(c));
    little += {c, '\0'};
    big += {'\0', c};
    no_break += c == ' ' ? "\u00A0" : std::string(1, c);
  }
  const std::pair<const char*, std::string> cases[] = {
      {"byte order mark", "\uFEFF" + clean},
      {"CRLF", with_line_ends("\r\n")},
      {"CR", with_line_ends("\r")},
      {"blank lines", "\n" + with_line_ends("\n \t\n\n")},
      {"trailing spaces", with_line_ends("  \n")},
      {"capitals", upper},
      {"UTF-16 LE", little},
      {"UTF-16 BE", big},
      {"no-break spaces", no_break},
      {"a comment in Latin-1", "# caf\xE9\n" + clean},
      {"document markers", "%YAML 1.2\n---\n" + clean + "...\n---\n"},
  };
  for (const auto& [name, yaml] : cases) EXPECT_TRUE(Lowered(yaml) == Lowered(clean)) << name;
}

TEST(YamlTest, RefusesBrokenAndHostileText) {
  std::string bomb = "a0: &a0 [x, x]\n", tower = bomb;
  for (int i = 1; i < 60; ++i) {
    bomb += Concat("a", i, ": &a", i, " [*a", i - 1, ", *a", i - 1, "]\n");
    tower += Concat("a", i, ": &a", i, " [*a", i - 1, "]\n");
  }
  const std::pair<std::string, const char*> cases[] = {
      {"", "my.yaml is empty"},
      {"# only a comment\n", "my.yaml is empty"},
      {std::string("a\0b", 3), "my.yaml is not a text file"},
      {std::string(kMaxYamlBytes + 1, 'a'), "my.yaml is larger than 256.0 KiB"},
      {"a: 1\nb: [1, 2\nc: 3", "not valid YAML"},
      {"a:\n\t- 1", "line 2: YAML cannot be indented with tabs"},
      {"a: 1\n---\na: 2", "line 3: a second document begins"},
      {"```yaml\na: 1\n```", "line 1: ``` is Markdown"},
      {"{\n\t\"a\": [\n\t\t1\n\t]\n}", "accepted"},
      {",", "look for a stray comma"},
      {"[1]: 2", "a key must be a name"},
      {"a: &a [*a]", "an alias is inside the value that it refers to"},
      {Repeated("[", 200'000), "nested more than 32 deep"},
      {Repeated("- ", 100'000), "nested more than 32 deep"},
      {tower, "nested more than 32 deep"},
      {bomb, "aliases expand to more than 1.0 MiB"},
  };
  for (const auto& [yaml, want] : cases) {
    EXPECT_THAT(Refusal([&] { Yaml::Parse("my.yaml", yaml); }), HasSubstr(want));
  }
}

TEST(YamlTest, OwnKeysWinOverMergedOnes) {
  const Yaml root = Yaml::Parse("my.yaml", "base: &base {a: 1, b: 2}\ncase: {<<: *base, B: 3}");
  EXPECT_EQ(root.Find("case")->Find("a")->Text(), "1");
  EXPECT_EQ(root.Find("case")->Find("b")->Text(), "3");
  EXPECT_EQ(root.Find("case")->Entries().size(), 2);
}

TEST(YamlTest, ReadsFilesAsUtf8AndNamesThoseThatItCannot) {
  const std::string path = testing::TempDir() + Concat("/yaml_test_", getpid());
  EXPECT_THAT(Refusal([&] { ReadYamlFile(path); }), HasSubstr("No such file"));
  EXPECT_THAT(Refusal([&] { ReadYamlFile(testing::TempDir()); }), HasSubstr("Is a directory"));
  std::ofstream(path) << std::string("\xFF\xFE\xE9\0\r\0\n\0", 8);
  EXPECT_EQ(ReadYamlFile(path), "é\n");
  std::filesystem::resize_file(path, 1 << 30);
  EXPECT_THAT(Refusal([&] { ReadYamlFile(path); }), HasSubstr("is larger than"));
  std::filesystem::remove(path);
}

std::string Mutated(std::string text, const Random& random) {
  const std::vector<std::string> pieces = {"0", "-1", "16777216", "1e308", "$", "*", "&a ", "*a",
                                           ":", "-",  ",",        "[",     "]", "{", "}",   "\n",
                                           " ", "~",  "\"",       "? ",    "!", "|", "\xFF"};
  uint64_t draws = 0;
  const auto below = [&](size_t bound) { return random.Below(draws++, bound); };
  for (size_t edits = 1 + below(2); edits > 0 && !text.empty(); --edits) {
    const size_t at = below(text.size());
    std::vector<std::string> lines = Split(text, '\n');
    switch (below(6)) {
      case 0:
        text.resize(at);
        break;
      case 1:
        text.erase(at, 1 + below(12));
        break;
      case 2:
        text[at] = static_cast<char>(below(256));
        break;
      case 3:
        text.insert(at, pieces[below(pieces.size())]);
        break;
      case 4:
        text.replace(std::min(text.find_first_of("0123456789", at), text.size()), 1,
                     pieces[below(4)]);
        break;
      default:
        std::swap(lines[at % lines.size()], lines[below(lines.size())]);
        text = Join(lines, "\n");
    }
  }
  return text;
}

TEST(DescriptionTest, AMutatedFileGivesAnErrorOrAWholeModel) {
  int accepted = 0, refused = 0;
  for (const std::string& name : BundledNames()) {
    for (int round = 0; round < 300; ++round) {
      const std::string yaml =
          Mutated(Bundled(name).yaml, Random(accepted + refused, Stream::kSyntheticData));
      SCOPED_TRACE(yaml);
      try {
        const model::Model model = Lower({"my.yaml", yaml}, {});
        EXPECT_GT(model::ParameterCount(model), 0);
        EXPECT_GE(model::MacsPerSample(model, run::Task::kTrain), 0);
        for (const model::LayerRow& row : model::LayerRows(model)) {
          ASSERT_GT(std::ranges::min(row.shape), 0) << row.name;
        }
        ++accepted;
      } catch (const InputError& error) {
        EXPECT_THAT(error.what(), StartsWith("my.yaml"));
        EXPECT_EQ(ValidUtf8(error.what()), error.what());
        ++refused;
      }
    }
  }
  EXPECT_GT(accepted, 300);
  EXPECT_GT(refused, 3000);
}

}  // namespace
}  // namespace trainbench::catalog
