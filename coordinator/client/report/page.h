#pragma once

#include "coordinator/client/analysis/tables.h"

// What a report shows, apart from how.
namespace trainbench::report {

struct Series {
  std::string name;
  Row x;
  Row y;
  // `low` and `high` bound each value. In a heat map, `z` is the value at each x and y.
  Row low;
  Row high;
  Row z;
  // A guide is drawn in grey.
  bool is_guide = false;
  // No line joins the markers of a loose series.
  bool is_loose = false;
};

struct Chart {
  // It is "lines", "heat", "fleet", "bars" or "stacks". A fleet is a heat map with a row for each
  // node. The last two have their categories on y.
  std::string kind;
  std::string title;
  // These include their units.
  std::string x_title;
  std::string y_title;
  std::string z_title;
  bool log_x = false;
  bool log_y = false;
  std::vector<Series> series;
  std::string note;
};
using Charts = std::vector<Chart>;

struct Chapter {
  std::string title;
  std::string introduction;
  Words sentences;
  Charts charts;
  std::vector<analysis::Section> tables;
  Words commands;
};

struct Page {
  std::string title;
  std::string subtitle;
  Words findings;
  Words warnings;
  // Those with nothing to show are left out.
  std::vector<Chapter> chapters;
};

// Returns one file that needs no network. No text in it is trusted.
std::string RenderPage(const Page& page);

}  // namespace trainbench::report
