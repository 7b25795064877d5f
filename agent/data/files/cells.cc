#include "agent/data/files/cells.h"

#include <boost/algorithm/string/replace.hpp>
#include <boost/spirit/home/x3.hpp>

#include "agent/data/files/bytes.h"

namespace trainbench::data {
namespace {

namespace x3 = boost::spirit::x3;

std::string_view Bare(std::string_view cell) {
  const auto plain = [](unsigned char letter) { return letter > '\'' && letter < 0x80; };
  if (cell.empty() || (plain(cell.front()) && plain(cell.back()))) return cell;
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  cell = Trim(cell);
  if (cell.starts_with(kNoBreakSpace)) cell.remove_prefix(kNoBreakSpace.size());
  if (cell.ends_with(kNoBreakSpace)) cell.remove_suffix(kNoBreakSpace.size());
  if (cell.size() > 1 && cell.front() == '\'' && cell.back() == '\'')
    cell = cell.substr(1, cell.size() - 2);
  return Trim(cell);
}

}  // namespace

bool SplitCells(std::string_view record, char separator, Words& cells) {
  cells.clear();
  bool closed = true;
  const auto add_plain = [&](auto& context) {
    const std::string_view cell = Bare({x3::_attr(context).begin(), x3::_attr(context).end()});
    if (!cell.empty() || separator != ' ') cells.emplace_back(cell);
  };
  const auto add_quoted = [&](auto& context) {
    cells.emplace_back(Bare({x3::_attr(context).begin(), x3::_attr(context).end()}));
    boost::replace_all(cells.back(), "\"\"", "\"");
  };
  const auto note_open = [&](auto& /*context*/) { closed = false; };

  const auto padding = *((x3::lit(' ') | '\t') - separator);
  const auto content = *(~x3::char_('"') | "\"\"");
  const auto end = &(x3::lit(separator) | x3::eoi);
  const auto quoted = padding >> '"' >> x3::raw[content] >> '"' >> padding >> end;
  const auto open = padding >> '"' >> content >> x3::eoi;
  const auto plain = x3::raw[*~x3::char_(separator)];
  x3::parse(record.begin(), record.end(),
            (quoted[add_quoted] | x3::omit[open][note_open] | plain[add_plain]) % separator);
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return closed;
}

void ReadCells(std::string& line, Lines& lines, char separator, Words& cells) {
  constexpr uint64_t kMostLines = 200;
  const uint64_t first = lines.Number();
  for (std::string next; !SplitCells(line, separator, cells); line += '\n' + next) {
    if (lines.Number() - first == kMostLines || !lines.Read(next))
      throw Malformed(Concat("has a quote in line ", first, " that is not closed"));
  }
}

std::string_view NextWord(std::string_view& text, std::string_view separators) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(separators)));
  const std::string_view word = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(word.size());
  return word;
}

}  // namespace trainbench::data
