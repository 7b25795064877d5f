#include "common/base/text.h"

#include <gtest/gtest.h>

#include "common/base/digest.h"
#include "common/base/error.h"

namespace trainbench {
namespace {

TEST(TextTest, SuggestsOnlyNamesThatAreNear) {
  const std::vector<std::string> known = {"cnn-mnist", "fnn", "gan"};
  EXPECT_STREQ(UnknownNameError("workload", "cnn-minst", known).what(),
               "unknown workload 'cnn-minst'; did you mean 'cnn-mnist'?");
  EXPECT_STREQ(UnknownNameError("workload", "bert", known).what(),
               "unknown workload 'bert'; use one of cnn-mnist, fnn, gan");
}

TEST(TextTest, ParsesWholeNumbersOnly) {
  EXPECT_EQ(ParseNumber<int>("12"), 12);
  EXPECT_EQ(ParseNumber<int>("12x"), std::nullopt);
  EXPECT_EQ(ParseNumber<unsigned>("-1"), std::nullopt);
  EXPECT_EQ(ParseNumber<int>(""), std::nullopt);
}

TEST(TextTest, QuotesWhatAShellWouldSplitOrExpand) {
  EXPECT_EQ(ShellWord("gpu:a100,5%"), "gpu:a100,5%");
  EXPECT_EQ(ShellWord(""), "''");
  EXPECT_EQ(ShellWord("$HOME x"), "'$HOME x'");
  EXPECT_EQ(ShellWord("it's"), R"('it'\''s')");
}

TEST(TextTest, MendsBrokenUtf8) {
  EXPECT_EQ(ValidUtf8("gr\u00fc\u00df \U0001F600"), "gr\u00fc\u00df \U0001F600");
  EXPECT_EQ(ValidUtf8("a\xFFz\xC3"), "a\uFFFDz\uFFFD");
  EXPECT_EQ(ValidUtf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");  // A surrogate.
}

TEST(DigestTest, GivesTheStandardsExample) {
  EXPECT_EQ(Sha256().Add("a").Add("bc").Hex(),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

}  // namespace
}  // namespace trainbench
