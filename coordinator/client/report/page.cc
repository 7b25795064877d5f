#include "coordinator/client/report/page.h"

#include <algorithm>
#include <inja/inja.hpp>

#include "common/base/text.h"

// assets.cc embeds these files, each ended by a zero.
extern "C" const char kPageHtml[], kPageCss[], kPageJs[], kPlotlyJs[];

namespace trainbench::report {
namespace {

using nlohmann::json;

// A browser draws this much in a few seconds.
constexpr size_t kMostChartsInChapter = 8;
constexpr size_t kMostTablesInChapter = 50;
constexpr size_t kMostPoints = 5000;
constexpr size_t kMostRows = 1000;

json ToJson(const Row& cells) {
  json values = json::array();
  for (size_t i = 0; i < cells.size(); i += 1 + (cells.size() - 1) / kMostPoints) {
    const Cell& cell = cells[i];
    const auto number = NumberOf(cell);
    values.push_back(number ? json(*number) : cell == Cell() ? json() : json(TextOf(cell)));
  }
  return values;
}

json ToJson(const Chart& chart) {
  json series = json::array();
  for (const Series& s : chart.series) {
    series.push_back({{"name", s.name},
                      {"x", ToJson(s.x)},
                      {"y", ToJson(s.y)},
                      {"z", ToJson(s.z)},
                      {"low", ToJson(s.low)},
                      {"high", ToJson(s.high)},
                      {"guide", s.is_guide},
                      {"loose", s.is_loose}});
  }
  return {{"kind", chart.kind},      {"title", chart.title},    {"xTitle", chart.x_title},
          {"yTitle", chart.y_title}, {"zTitle", chart.z_title}, {"logX", chart.log_x},
          {"logY", chart.log_y},     {"series", series}};
}

// The cells read as they do in a terminal.
json ToJson(const analysis::Section& section) {
  const Words heading = Split(section.heading, '\n');
  json rows = json::array();
  for (const Row& row : section.table.rows) {
    if (rows.size() == kMostRows) break;
    json& cells = rows.emplace_back(json::array());
    for (const Cell& cell : row) {
      cells.push_back(cell.GetKind() == Cell::Kind::kReal ? FormatNumber(cell.Real())
                      : cell == Cell()                    ? "-"
                                                          : EscapeForTerminal(TextOf(cell)));
    }
  }
  return {{"title", heading.front()},
          {"shared", Join(Words(heading.begin() + 1, heading.end()), " · ")},
          {"columns", section.table.columns},
          {"left_out", section.table.rows.size() - rows.size()},
          {"rows", std::move(rows)}};
}

}  // namespace

std::string RenderPage(const Page& page) {
  json parts = json::array(), charts = json::array();
  for (const Chapter& chapter : page.chapters) {
    json figures = json::array(), tables = json::array();
    size_t left_out = 0, tables_left_out = 0;
    for (const Chart& chart : chapter.charts) {
      if (std::ranges::all_of(chart.series, &Series::is_guide)) continue;
      if (figures.size() == kMostChartsInChapter && ++left_out > 0) continue;
      figures.push_back({{"number", charts.size()}, {"title", chart.title}, {"note", chart.note}});
      charts.push_back(ToJson(chart));
    }
    for (const analysis::Section& section : chapter.tables) {
      if (section.table.rows.empty()) continue;
      if (tables.size() == kMostTablesInChapter && ++tables_left_out > 0) continue;
      tables.push_back(ToJson(section));
    }
    if (figures.empty() && tables.empty() && chapter.sentences.empty() && chapter.commands.empty())
      continue;
    parts.push_back({{"title", chapter.title},
                     {"introduction", chapter.introduction},
                     {"sentences", chapter.sentences},
                     {"figures", figures},
                     {"left_out", left_out},
                     {"tables_left_out", tables_left_out},
                     {"tables", tables},
                     {"commands", chapter.commands}});
  }
  inja::Environment environment;
  environment.set_html_autoescape(true);
  environment.set_trim_blocks(true);
  const std::string body = environment.render(kPageHtml, {{"title", page.title},
                                                          {"subtitle", page.subtitle},
                                                          {"findings", page.findings},
                                                          {"warnings", page.warnings},
                                                          {"parts", parts}});
  // Within a script, only "<" can end the element early.
  const std::string data =
      Join(Split(charts.dump(-1, ' ', false, json::error_handler_t::replace), '<'), "\\u003c");
  std::string html = ValidUtf8(body);
  html.insert(html.rfind("</body>"),
              Concat(R"(<script id="charts" type="application/json">)", data, "</script>\n<script>",
                     kPlotlyJs, "</script>\n<script>", kPageJs, "</script>\n"));
  return html.insert(html.find("</head>"), Concat("<style>", kPageCss, "</style>\n"));
}

}  // namespace trainbench::report
