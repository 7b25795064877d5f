#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace trainbench::store {

class Database;

// Adds the ended runs of a file that has our schema, unless they are there already.
class Merger {
 public:
  Merger(std::filesystem::path file, std::string site)
      : file_(std::move(file)), site_(std::move(site)) {}

  // Throws InputError if the file is damaged or does not suit that database, which may be in use
  // or absent. It tries the whole merge in `scratch_folder`, so that no part of it fails later.
  void Check(const std::filesystem::path& database,
             const std::filesystem::path& scratch_folder) const;

  // Adds so few runs that a coordinator's agents do not have to wait.
  void AddPart(Database& db);

  bool Done() const { return done_; }
  uint64_t Added() const { return added_; }
  uint64_t Known() const { return known_; }

 private:
  std::filesystem::path file_;
  std::string site_;
  int64_t last_row_ = INT64_MIN;
  bool done_ = false;
  uint64_t added_ = 0;
  uint64_t known_ = 0;
};

}  // namespace trainbench::store
