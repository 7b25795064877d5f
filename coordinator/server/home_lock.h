#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <thread>

#include "common/base/files.h"

namespace trainbench::server {

// The right to write a home's database. Whoever holds it is the coordinator, or a client that
// acts as one for a moment.
//
// It is a file lock and, because some network filesystems keep locks per node, also a numbered
// owner record. Only one host can create the next record, and it may try only once the last one
// is released or has gone stale. A thread renews the record, and ends the process if another
// host has taken over.
class HomeLock {
 public:
  static constexpr double kStaleSeconds = 30;

  struct Owner {
    std::string role;  // "coordinator", "client" or "released".
    std::string host;
    std::string pid;
    double stale_s = kStaleSeconds;
  };

  // Creates the home. Returns nothing if another holds the lock, and throws Error if it cannot be
  // locked at all. Another host may take over once the record has not been renewed for `stale_s`.
  // With `displace`, we take over likewise from a suspended process that still has the file lock.
  static std::optional<HomeLock> TryAcquire(const std::filesystem::path& home,
                                            const std::string& role, double stale_s = kStaleSeconds,
                                            bool displace = false);

  // Returns who took the lock last.
  static std::optional<Owner> LastOwner(const std::filesystem::path& home);

  // Returns the holder if it has missed two renewals, as a suspended one does. It writes nothing.
  static std::optional<Owner> SilentOwner(const std::filesystem::path& home);

  HomeLock(HomeLock&&) = default;
  ~HomeLock();

  // Call it before a commit, unless it was called within the last RenewSeconds().
  void RenewOrExit() const;
  double RenewSeconds() const { return stale_s_ / kRenewals; }

 private:
  static constexpr int kRenewals = 6;

  HomeLock(Descriptor lock, Descriptor record, std::filesystem::path directory, uint64_t number,
           double stale_s)
      : lock_(std::move(lock)),
        record_(std::move(record)),
        directory_(std::move(directory)),
        number_(number),
        stale_s_(stale_s) {}

  Descriptor lock_;
  Descriptor record_;
  std::filesystem::path directory_;
  uint64_t number_;
  double stale_s_;
  std::jthread renewer_;
};

}  // namespace trainbench::server
