#include "agent/data/download.h"

#include <curl/curl.h>

#include <array>
#include <exception>

#include "agent/data/files/inflater.h"
#include "common/core/digest.h"
#include "common/core/error.h"
#include "common/core/text.h"
#include "common/core/version.h"

namespace trainbench::data {
namespace {

constexpr long kConnectSeconds = 15;
constexpr long kStallSeconds = 30;
constexpr int kMostAttempts = 20;

bool Matches(const fs::path& path, const datasets::PinnedFile& pin) {
  constexpr uint64_t kChunkBytes = 1 << 20;
  const File file = File::Open(path);
  Sha256 digest;
  if (file.Size() == pin.bytes) {
    for (uint64_t at = 0; at < pin.bytes; at += kChunkBytes)
      digest.Add(file.Read(at, std::min(kChunkBytes, pin.bytes - at)));
    if (digest.Hex() == pin.sha256) return true;
  }
  if (pin.unpacked_sha256.empty()) return false;
  try {
    Sha256 unpacked;
    Inflater in(path);
    for (std::string_view chunk; !(chunk = in.Next()).empty();) unpacked.Add(chunk);
    return unpacked.Hex() == pin.unpacked_sha256;
  } catch (const InputError&) {
    return false;
  }
}

struct Outcome {
  CURLcode code;
  long http_status = 0;
  std::string problem;
};

// One request, which appends to `part`.
// Sites that inspect TLS name their own authority. The portable archive's libcurl has no bundle of
// its own, and cannot know where a distribution keeps one.
std::optional<std::string> Certificates() {
  if (auto named = Environment("SSL_CERT_FILE")) return named;
  for (const char* bundle : {"/etc/ssl/certs/ca-certificates.crt",
                             "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (std::filesystem::exists(bundle)) return bundle;
  }
  return std::nullopt;
}

class Transfer {
 public:
  Transfer(const File& part, const datasets::PinnedFile& pin, Progress& progress)
      : part_(part), pin_(pin), progress_(progress), size_(part.Size()) {}

  Outcome Run(const std::string& url) {
    const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
    CURL* curl = handle.get();
    std::array<char, CURL_ERROR_SIZE> message{};
    curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl, CURLOPT_USERAGENT, Concat("trainbench/", kVersion).c_str());
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https,file");
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 100L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
    curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(size_));
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, message.data());
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    if (const auto bundle = Certificates()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle->c_str());
    Outcome outcome{.code = curl_easy_perform(curl)};
    if (failure_) std::rethrow_exception(failure_);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &outcome.http_status);
    outcome.problem = message[0] != '\0' ? message.data() : curl_easy_strerror(outcome.code);
    return outcome;
  }

 private:
  static size_t Receive(char* bytes, size_t /*one*/, size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      return transfer.Append({bytes, count}) ? count : CURL_WRITEFUNC_ERROR;
    } catch (const Error&) {
      transfer.failure_ = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  bool Append(std::string_view bytes) {
    // A copy that was compressed again may be larger, but not without end.
    if (size_ + bytes.size() > 2 * pin_.bytes) return false;
    part_.Write(size_, bytes);
    size_ += bytes.size();
    progress_.Report([&] {
      return Concat("downloading ", pin_.name, ": ", FormatBytes(size_), " of ",
                    FormatBytes(pin_.bytes));
    });
    return true;
  }

  const File& part_;
  const datasets::PinnedFile& pin_;
  Progress& progress_;
  uint64_t size_;
  std::exception_ptr failure_;
};

// Returns what went wrong, or nothing once `part` is the pinned file.
std::optional<std::string> Complete(const File& part, const datasets::PinnedFile& pin,
                                    const std::string& url, Progress& progress) {
  constexpr long kRangeNotSatisfiable = 416;
  bool started_over = false;
  for (int attempt = 1;; ++attempt) {
    const uint64_t before = part.Size();
    const Outcome outcome = Transfer(part, pin, progress).Run(url);
    const bool cannot_resume = outcome.code == CURLE_RANGE_ERROR ||
                               outcome.code == CURLE_BAD_DOWNLOAD_RESUME ||
                               outcome.http_status == kRangeNotSatisfiable;
    if (outcome.code == CURLE_OK || outcome.code == CURLE_WRITE_ERROR || cannot_resume) {
      if (Matches(part.Path(), pin)) return std::nullopt;
      part.Resize(0);
      // What was there before may be to blame.
      if (before == 0 || std::exchange(started_over, true))
        return cannot_resume ? outcome.problem : "the checksum is wrong";
    } else if (part.Size() == before || attempt >= kMostAttempts) {
      return outcome.problem;
    }
  }
}

// Messages end up in the database, which a mirror's password must not.
std::string WithoutPassword(std::string url) {
  const size_t host = url.find("://") + 3;
  const size_t at = url.rfind('@', url.find('/', host));
  return at == std::string::npos || at < host ? url : url.erase(host, at + 1 - host);
}

}  // namespace

void Download(const datasets::PinnedFile& pin, const std::vector<std::string>& urls,
              const fs::path& folder, Progress& progress) {
  const fs::path target = folder / pin.name;
  if (fs::exists(target) && Matches(target, pin)) return;
  fs::create_directories(folder);
  fs::remove(target);
  // Hidden, so that it is never taken for data.
  const File part = File::Create(folder / ("." + pin.name + ".part"));
  RequireSpace(folder, pin.bytes - std::min(pin.bytes, part.Size()), "downloading " + pin.name);
  std::vector<std::string> problems;
  for (const std::string& url : urls) {
    if (const auto problem = Complete(part, pin, url, progress)) {
      problems.push_back(WithoutPassword(url) + " (" + *problem + ")");
      continue;
    }
    part.Sync();
    return fs::rename(part.Path(), target);
  }
  throw Error("cannot download " + Join(problems, " or "),
              "run `trainbench data fetch " + folder.filename().string() +
                  "` on a node with internet access and the same cache, pass a working --mirror, "
                  "or give the path of a copy");
}

}  // namespace trainbench::data
