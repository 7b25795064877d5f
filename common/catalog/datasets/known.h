#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace trainbench::datasets {

struct PinnedFile {
  std::string name;
  uint64_t bytes = 0;
  std::string sha256;
  // The hash of a gzip file's content, where known, since some copies were compressed again.
  std::string unpacked_sha256;
  // It stands in for the size and SHA-256 of a file that is never downloaded, if only it is known.
  std::string md5;
};

// A data set that --data takes by name.
struct KnownSet {
  std::string name;
  std::string summary;
  int64_t classes = 0;
  uint64_t train = 0;
  uint64_t test = 0;
  // The names that torchvision, Keras, Debian and the makers give their copies.
  std::vector<std::string> local_names;
  // Folders that hold the files, to be tried in turn.
  std::vector<std::string> urls;
  std::vector<PinnedFile> files;
  // Other files that hold the same set, by which a local copy is known too.
  std::vector<std::vector<PinnedFile>> other_forms;
  // Files beside those that only name the classes, and so need no checksum.
  std::vector<std::string> class_name_files;
};

// "synthetic" is not among them.
const std::vector<KnownSet>& KnownSets();
std::vector<std::string> Names();

}  // namespace trainbench::datasets
