#pragma once

#include <string>
#include <vector>

#include "agent/data/prepare.h"

namespace trainbench::data {

// The parsed command line.
struct Arguments {
  Request request;
  std::vector<std::string> names;
  // Its sizes are 0 unless they were given.
  Shape shape;
  std::string workload;
  std::string layout;
  std::vector<std::string> settings;
  std::string cache;
  std::string format = "table";
  bool events = false;
  bool force = false;
  bool downloads = false;
};

// Each prints its results on stdout and its progress on stderr, and throws Error.
void RunFetch(const Arguments& arguments);
void RunPrepare(const Arguments& arguments);
void RunShow(const Arguments& arguments);
void RunClean(const Arguments& arguments);
void RunList(const Arguments& arguments);

}  // namespace trainbench::data
