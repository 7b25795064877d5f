#include "agent/data/files/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <exception>

#include "agent/data/files/inflater.h"
#include "agent/data/files/listing.h"
#include "agent/data/images/decode.h"
#include "common/base/text.h"

namespace trainbench::data {
namespace {

constexpr size_t kBlockBytes = 1 << 16;

class Unpacker {
 public:
  Unpacker(const fs::path& path, fs::path destination)
      : path_(path),
        destination_(std::move(destination)),
        gzip_(path),
        packed_(fs::file_size(path)) {
    archive* reader = reader_.get();
    // Only built-in filters are enabled, since the others would start outside programs.
    archive_read_support_filter_bzip2(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_zstd(reader);
    archive_read_support_format_tar(reader);
    archive_read_support_format_7zip(reader);
    // A zip file that was cut off has lost its directory, which only this reader notices.
    archive_read_support_format_zip_seekable(reader);
    // libarchive does not check gzip's checksum, so zlib does that layer.
    Check(gzip_.Gzipped() ? archive_read_open(reader, this, nullptr, ReadGzip, nullptr)
                          : archive_read_open_filename(reader, path.c_str(), kBlockBytes));
  }

  void Run(Progress& progress) {
    CreatePrivateFolder(destination_);
    archive_entry* entry = nullptr;
    for (uint64_t count = 0; Check(archive_read_next_header(reader_.get(), &entry)) != ARCHIVE_EOF;
         ++count) {
      if (count > kMostEntries) {
        throw InputError(Concat(path_.string(), " holds more than ", kMostEntries, " files"),
                         "unpack a part of it");
      }
      Extract(entry, progress);
    }
    while (gzip_.Gzipped() && !gzip_.Next().empty()) {
    }
    if (linked_images_ > 0) {
      throw InputError(Concat(path_.string(), " holds symbolic links in place of ", linked_images_,
                              " of its images"),
                       "pack the images themselves, as tar --dereference does");
    }
  }

  // Returns nothing after the last file.
  std::optional<ArchiveEntry> NextFile() {
    archive_entry* entry = nullptr;
    while (Check(archive_read_next_header(reader_.get(), &entry)) != ARCHIVE_EOF) {
      const fs::path path = Inside(archive_entry_pathname(entry));
      const uint64_t size = std::max<la_int64_t>(0, archive_entry_size(entry));
      RefuseBomb(path_, packed_, unpacked_ += size);
      if (!path.empty() && archive_entry_filetype(entry) == AE_IFREG)
        return ArchiveEntry{path, size};
    }
    return std::nullopt;
  }

  // Returns the start of the file that NextFile returned.
  std::string Start() {
    return block_.substr(0, Check(archive_read_data(reader_.get(), block_.data(), kBlockBytes), 0));
  }

 private:
  static la_ssize_t ReadGzip(archive* /*reader*/, void* self, const void** bytes) {
    auto& unpacker = *static_cast<Unpacker*>(self);
    try {
      const std::string_view chunk = unpacker.gzip_.Next();
      *bytes = chunk.data();
      return std::ssize(chunk);
    } catch (const Error&) {
      unpacker.gzip_failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  la_ssize_t Check(la_ssize_t status, la_ssize_t worst_allowed = ARCHIVE_WARN) const {
    if (gzip_failure_) std::rethrow_exception(gzip_failure_);
    if (status >= worst_allowed && status != ARCHIVE_RETRY) return status;
    const char* detail = archive_error_string(reader_.get());
    throw InputError(Concat(path_.string(), " is cut off or damaged (",
                            Trim(detail ? detail : "no detail"), ")"),
                     kDamageAdvice);
  }

  // Returns where the entry is unpacked to, or an empty path for a stray file.
  fs::path Inside(const char* name) const {
    if (name == nullptr) {
      throw InputError(path_.string() + " holds a name in an unknown encoding",
                       "unpack it yourself");
    }
    const fs::path relative(name);
    if (relative.is_absolute() || std::ranges::count(relative, "..") > 0) {
      throw InputError(
          Concat(path_.string(), " holds '", name, "', which points outside the archive"),
          "pack it again with relative paths");
    }
    const fs::path normal = relative.lexically_normal();
    const bool stray =
        std::ranges::any_of(normal, [](const fs::path& part) { return IsStray(part.native()); });
    return stray || normal.empty() ? fs::path() : destination_ / normal;
  }

  void Extract(archive_entry* entry, Progress& progress) {
    const fs::path target = Inside(archive_entry_pathname(entry));
    const char* twin = archive_entry_hardlink(entry);
    const uint64_t size = std::max<la_int64_t>(0, archive_entry_size(entry));
    RefuseBomb(path_, packed_, unpacked_ + size);
    if (target.empty() || (twin == nullptr && archive_entry_filetype(entry) != AE_IFREG)) {
      unpacked_ += size;
      if (archive_entry_filetype(entry) == AE_IFLNK && HasImageSuffix(target.native()))
        ++linked_images_;
      return;
    }
    std::error_code error;
    CreatePrivateFolder(target.parent_path(), error);
    if (!error) fs::remove(target, error);
    if (!error && twin != nullptr) fs::copy_file(Inside(twin), target, error);
    if (error) {
      throw InputError(Concat("cannot unpack '", archive_entry_pathname(entry), "' of ",
                              path_.string(), ": ", error.message()),
                       "unpack it yourself");
    }
    if (twin != nullptr) {
      unpacked_ += fs::file_size(target);
      return;
    }
    if (size > kBlockBytes)
      RequireSpace(destination_, size, "unpacking " + path_.filename().string());
    const File out = File::Create(target);
    uint64_t written = 0;
    // Here a warning means a wrong checksum.
    while (const size_t count =
               Check(archive_read_data(reader_.get(), block_.data(), kBlockBytes), 0)) {
      RefuseBomb(path_, packed_, unpacked_ += count);
      out.Write(written, {block_.data(), count});
      written += count;
      progress.Report(
          [&] { return "unpacking " + path_.filename().string() + ": " + FormatBytes(unpacked_); });
    }
  }

  fs::path path_;
  fs::path destination_;
  Inflater gzip_;
  std::exception_ptr gzip_failure_;
  std::unique_ptr<archive, int (*)(archive*)> reader_{archive_read_new(), archive_read_free};
  std::string block_ = std::string(kBlockBytes, '\0');
  uint64_t packed_;
  uint64_t unpacked_ = 0;
  uint64_t linked_images_ = 0;
};

}  // namespace

bool IsArchive(const fs::path& path) {
  constexpr size_t kTarMagicOffset = 257;
  const std::string head = Head(path);
  for (const char* magic : {"PK\3\4", "7z\xbc\xaf", "\xfd\x37zXZ", "BZh", "\x28\xb5\x2f\xfd"}) {
    if (head.starts_with(magic)) return true;
  }
  return head.size() > kTarMagicOffset && head.compare(kTarMagicOffset, 5, "ustar") == 0;
}

std::vector<ArchiveEntry> ListArchive(const fs::path& path) {
  Unpacker unpacker(path, "");
  std::vector<ArchiveEntry> entries;
  while (entries.size() <= kMostEntries) {
    std::optional<ArchiveEntry> entry = unpacker.NextFile();
    if (!entry) break;
    entries.push_back(std::move(*entry));
  }
  return entries;
}

std::string ReadArchiveEntry(const fs::path& path, const ArchiveEntry& wanted) {
  Unpacker unpacker(path, "");
  while (const std::optional<ArchiveEntry> entry = unpacker.NextFile()) {
    if (entry->path == wanted.path) return unpacker.Start();
  }
  return "";
}

void Unpack(const fs::path& path, const fs::path& destination, Progress& progress) {
  Unpacker(path, destination).Run(progress);
}

}  // namespace trainbench::data
