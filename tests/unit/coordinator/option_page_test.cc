// The manual's table of options is made from the option table. TRAINBENCH_RECORD=1 rewrites it.
#include <gmock/gmock.h>

#include <fstream>
#include <regex>

#include "common/base/files.h"
#include "coordinator/scheduler/option_table.h"

namespace trainbench::scheduler {
namespace {

std::string MarkdownRow(const RunOption& option) {
  std::string usage = Concat("--", option.name), meaning = option.help;
  if (option.type != nullptr) usage += " " + Join(Split(option.type, '|'), "\\|");
  meaning = std::regex_replace(meaning, std::regex("--[a-z-]+"), "`$&`");
  if (option.form == Form::kChoice && option.type == std::string_view("NAME"))
    meaning += ": `" + Join(option.choices, "`, `") + "`";
  const std::string name = *option.manual == '\0' ? Concat('`', usage, '`')
                                                  : Concat("[`", usage, "`](", option.manual, ")");
  return Concat("| ", name, " | ", option.default_value, " | ", meaning, " |\n");
}

TEST(OptionPageTest, ListsTheOptionTable) {
  const std::string path = SOURCE_DIRECTORY "/docs/commands.md";
  const std::string page = ReadFile(path).value();
  const size_t start = page.find("| Option | Default | Meaning |");
  ASSERT_NE(start, std::string::npos);
  const size_t size = page.find("\n\n", start) + 1 - start;
  std::string table = "| Option | Default | Meaning |\n|---|---|---|\n";
  for (const RunOption& option : RunOptions()) table += MarkdownRow(option);
  if (Environment("TRAINBENCH_RECORD")) {
    std::ofstream(path) << std::string(page).replace(start, size, table);
    GTEST_SKIP() << "recorded";
  }
  EXPECT_EQ(page.substr(start, size), table) << "run this test with TRAINBENCH_RECORD=1";
}

}  // namespace
}  // namespace trainbench::scheduler
