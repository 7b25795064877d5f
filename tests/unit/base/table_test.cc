#include "common/base/table.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>

namespace trainbench {
namespace {

TEST(CellTest, KeepsEveryValueAndOrdersByKindFirst) {
  const Row ascending = {{},        INT64_MIN, -(int64_t{1} << 47),
                         -1,        0,         int64_t{1} << 47,
                         INT64_MAX, -HUGE_VAL, -1.5,
                         0.0,       HUGE_VAL,  "",
                         "a"};
  for (size_t i = 1; i < ascending.size(); ++i) EXPECT_TRUE(ascending[i - 1] < ascending[i]) << i;
  for (const int64_t number : {INT64_MIN, -(int64_t{1} << 47), int64_t{-1}, INT64_MAX}) {
    EXPECT_EQ(Cell(number).Integer(), number);
  }
  EXPECT_EQ(Cell(std::bit_cast<double>(~uint64_t{0})).GetKind(), Cell::Kind::kReal);
  EXPECT_TRUE(Cell("a") == ascending.back());
}

TEST(TableTest, RendersEveryFormat) {
  const Table table{{"name", "rate"}, {{"a|b", 12345.678}, {"\u00fc", Cell()}}};
  EXPECT_EQ(Render(table, TableFormat::kTable),
            "name    rate\n----  ------\na|b   12,346\n\u00fc          -\n");
  EXPECT_EQ(Render(table, TableFormat::kMarkdown),
            "| name |   rate |\n| ---- | -----: |\n| a\\|b | 12,346 |\n| \u00fc    |      - |\n");
  EXPECT_EQ(Render(table, TableFormat::kCsv), "name,rate\na|b,12345.678\n\u00fc,\n");
  EXPECT_EQ(Render(table, TableFormat::kJson),
            "[\n  {\"name\": \"a|b\", \"rate\": 12345.678},\n"
            "  {\"name\": \"\u00fc\", \"rate\": null}\n]\n");
}

TEST(TableTest, TextCannotSteerATerminalOrASpreadsheet) {
  EXPECT_EQ(EscapeForTerminal("a\x1b[2J\r\n\u009b"), "a\\x1b[2J\\x0d\\n\\x9b");
  const Table table{{"x"}, {{"=1+1"}, {" @a"}, {"a;=\"b\""}, {-1.5}}};
  EXPECT_EQ(Render(table, TableFormat::kCsv), "x\n'=1+1\n' @a\n\"a;=\"\"b\"\"\"\n-1.5\n");
}

TEST(TableTest, JsonStaysValidForAnyValue) {
  const Table table{{"x"}, {{std::numeric_limits<double>::infinity()}, {"\"\n\xFF"}}};
  EXPECT_EQ(Render(table, TableFormat::kJson),
            "[\n  {\"x\": null},\n  {\"x\": \"\\\"\\u000a\uFFFD\"}\n]\n");
}

}  // namespace
}  // namespace trainbench
