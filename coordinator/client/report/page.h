#pragma once

#include <string>
#include <vector>

#include "coordinator/client/analysis/presentation.h"

// What a report shows, apart from how.
namespace trainbench::report {

struct Series {
  std::string name;
  Row x;
  Row y;
  // An interval around each value; for a heat map, `z` is the value at each x and y.
  Row low;
  Row high;
  Row z;
  // Drawn as a grey guide.
  bool is_guide = false;
  // Markers that no line joins.
  bool is_loose = false;
};

struct Chart {
  // "bars" and "stacks" have their categories on y. Also "lines" and "heat".
  std::string kind;
  std::string title;
  // With their units.
  std::string x_title;
  std::string y_title;
  std::string z_title;
  bool log_x = false;
  bool log_y = false;
  std::vector<Series> series;
  std::string note;
};
using Charts = std::vector<Chart>;

struct Part {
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
  std::vector<Part> parts;
};

// One file that needs no network. No text in it is trusted.
std::string RenderPage(const Page& page);

}  // namespace trainbench::report
