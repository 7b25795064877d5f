#include "agent/data/download.h"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <exception>

#include "agent/data/pins.h"
#include "agent/data/url.h"
#include "common/base/error.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/base/version.h"

namespace trainbench::data {
namespace {

constexpr long kConnectSeconds = 15;
constexpr long kStallSeconds = 30;
constexpr int kMostResumptions = 20;
constexpr int kMostRounds = 5;
constexpr double kFirstPauseSeconds = 0.5;
// No later round starts after this time, so that a node without internet access soon says so.
constexpr double kPatienceSeconds = 90;
constexpr const char* kWrongChecksum = "the checksum is wrong";

struct Outcome {
  CURLcode code;
  long http_status = 0;
  curl_off_t retry_after_seconds = 0;
  std::string problem;

  bool MayPass() const {
    if (code == CURLE_HTTP_RETURNED_ERROR)
      return http_status == 408 || http_status == 429 || http_status >= 500;
    constexpr std::array kPassing = {
        CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_OPERATION_TIMEDOUT,
        CURLE_SSL_CONNECT_ERROR,    CURLE_GOT_NOTHING,     CURLE_PARTIAL_FILE,
        CURLE_SEND_ERROR,           CURLE_RECV_ERROR,      CURLE_HTTP2,
        CURLE_HTTP2_STREAM};
    return std::ranges::count(kPassing, code) > 0;
  }
};

// Sites that inspect TLS name their own authority. The portable archive's libcurl has no bundle of
// its own, and cannot know where a distribution keeps one.
std::optional<std::string> Certificates() {
  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (auto named = Environment(variable)) return named;
  }
  for (const char* bundle : {"/etc/ssl/certs/ca-certificates.crt",
                             "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (std::filesystem::exists(bundle)) return bundle;
  }
  return std::nullopt;
}

// One request, which appends to `part`.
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
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                     url.starts_with("https:") ? "https" : "http,https");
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
    if (const auto folder = Environment("SSL_CERT_DIR"))
      curl_easy_setopt(curl, CURLOPT_CAPATH, folder->c_str());
    Outcome outcome{.code = curl_easy_perform(curl)};
    if (failure_) std::rethrow_exception(failure_);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &outcome.http_status);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &outcome.retry_after_seconds);
    outcome.problem = message.data();
    // libcurl quotes a proxy's address that it cannot parse, password and all.
    if (outcome.problem.empty() || outcome.problem.find('@') != std::string::npos)
      outcome.problem = curl_easy_strerror(outcome.code);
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
std::optional<Outcome> Complete(const File& part, const datasets::PinnedFile& pin,
                                const std::string& url, Progress& progress) {
  constexpr long kRangeNotSatisfiable = 416;
  bool started_over = false;
  for (int attempt = 1;; ++attempt) {
    const uint64_t before = part.Size();
    Outcome outcome = Transfer(part, pin, progress).Run(url);
    const bool cannot_resume = outcome.code == CURLE_RANGE_ERROR ||
                               outcome.code == CURLE_BAD_DOWNLOAD_RESUME ||
                               outcome.http_status == kRangeNotSatisfiable;
    if (outcome.code == CURLE_OK || outcome.code == CURLE_WRITE_ERROR || cannot_resume) {
      if (Matches(part.Path(), pin)) return std::nullopt;
      part.Resize(0);
      // What was there before may be to blame.
      if (before > 0 && !std::exchange(started_over, true)) continue;
      if (!cannot_resume) outcome.problem = kWrongChecksum;
      return outcome;
    }
    if (part.Size() == before || attempt >= kMostResumptions) return outcome;
  }
}

// Asks the addresses in turn, and after a pause again those whose failure may pass. Returns the
// last failure at each, or nothing once `part` is the pinned file.
std::vector<Outcome> CompleteFromAny(const File& part, const datasets::PinnedFile& pin,
                                     const std::vector<std::string>& urls, Progress& progress) {
  const double deadline = MonotonicSeconds() + kPatienceSeconds;
  std::vector<Outcome> failures(urls.size());
  for (int round = 0;; ++round) {
    double pause = kFirstPauseSeconds * (1 << round);
    for (size_t i = 0; i < urls.size(); ++i) {
      if (round > 0 && !failures[i].MayPass()) continue;
      const std::optional<Outcome> failure = Complete(part, pin, urls[i], progress);
      if (!failure) return {};
      failures[i] = *failure;
      pause = std::clamp<double>(failure->retry_after_seconds, pause, kPatienceSeconds);
    }
    if (round + 1 == kMostRounds || std::ranges::none_of(failures, &Outcome::MayPass) ||
        (round > 0 && MonotonicSeconds() + pause > deadline)) {
      return failures;
    }
    for (const double end = MonotonicSeconds() + pause; MonotonicSeconds() < end;) {
      progress.Report([&] { return "waiting to ask for " + pin.name + " again"; });
      SleepSeconds(0.1);
    }
  }
}

std::string AdviceFor(const std::vector<Outcome>& failures, const std::string& set) {
  for (const Outcome& failure : failures) {
    if (failure.code == CURLE_PEER_FAILED_VERIFICATION || failure.code == CURLE_SSL_CACERT_BADFILE)
      return "set SSL_CERT_FILE to a PEM file with the certificate of your site's authority";
  }
  if (std::ranges::count(failures, kWrongChecksum, &Outcome::problem) > 0) {
    return "that is not the published file, so replace it, pass another --mirror, give the path of "
           "a copy, or list it in TRAINBENCH_DATA_PINS if it was packed differently on purpose";
  }
  return "set https_proxy if this node needs a proxy, run `trainbench data fetch " + set +
         "` on a node with internet access and the same cache, pass a working --mirror, or give "
         "the path of a copy";
}

}  // namespace

void Download(const datasets::PinnedFile& pin, const std::vector<std::string>& urls,
              const fs::path& folder, Progress& progress) {
  const fs::path target = folder / pin.name;
  if (fs::exists(target) && Matches(target, pin)) return;
  fs::create_directories(folder);
  fs::remove(target);
  // It is hidden, so that it is never taken for data. Another user's cannot be continued.
  const fs::path hidden = folder / ("." + pin.name + ".part");
  if (access(hidden.c_str(), W_OK) != 0) fs::remove(hidden);
  const File part = File::Create(hidden);
  RequireSpace(folder, pin.bytes - std::min(pin.bytes, part.Size()), "downloading " + pin.name);
  const std::vector<Outcome> failures = CompleteFromAny(part, pin, urls, progress);
  if (failures.empty()) {
    part.Sync();
    return Publish(hidden, target);
  }
  if (part.Size() == 0) fs::remove(hidden);
  Words problems;
  for (size_t i = 0; i < urls.size(); ++i)
    problems.push_back(WithoutCredentials(urls[i]) + " (" + failures[i].problem + ")");
  throw Error("cannot download " + Join(problems, " or "), AdviceFor(failures, folder.filename()));
}

}  // namespace trainbench::data
