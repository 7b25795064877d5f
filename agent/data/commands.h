#pragma once

#include <string>
#include <vector>

#include "agent/data/prepare.h"

namespace trainbench::data {

// The command line, parsed.
struct Options {
  Request request;
  std::vector<std::string> names;
  // All 0 unless given.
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
void RunFetch(const Options& options);
void RunPrepare(const Options& options);
void RunShow(const Options& options);
void RunClean(const Options& options);
void RunList(const Options& options);

}  // namespace trainbench::data
