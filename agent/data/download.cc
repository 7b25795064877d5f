#include "agent/data/download.h"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <exception>

#include "agent/data/pins.h"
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
constexpr double kRetrySeconds = 90;
constexpr const char* kWrongChecksum = "the checksum is wrong";

class Url {
 public:
  CURLUcode Set(CURLUPart part, const char* text, unsigned flags = 0) {
    return curl_url_set(handle_.get(), part, text, flags);
  }

  // Returns an empty text if the URL has no such part.
  std::string Get(CURLUPart part) const {
    char* text = nullptr;
    curl_url_get(handle_.get(), part, &text, 0);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return text == nullptr ? "" : text;
  }

 private:
  std::unique_ptr<CURLU, void (*)(CURLU*)> handle_{curl_url(), curl_url_cleanup};
};

// Messages must use this, since they end up in logs and in the database.
std::string WithoutCredentials(const std::string& url) {
  Url parsed;
  parsed.Set(CURLUPART_URL, url.c_str());
  // A token is often given as the user's name.
  parsed.Set(CURLUPART_USER, nullptr);
  parsed.Set(CURLUPART_PASSWORD, nullptr);
  return parsed.Get(CURLUPART_URL);
}

InputError MirrorError(const std::string& cause) {
  return {"the mirror is no URL of a folder (" + cause + ")",
          "give one that starts with https://, http://, file:// or /, and write the characters "
          "/ ? # @ of a password as %2F %3F %23 %40"};
}

struct Response {
  CURLcode code;
  long http_status = 0;
  curl_off_t retry_after_seconds = 0;
  std::string problem;

  bool IsTransient() const {
    if (code == CURLE_HTTP_RETURNED_ERROR)
      return http_status == 408 || http_status == 429 || http_status >= 500;
    constexpr std::array kTransient = {
        CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_OPERATION_TIMEDOUT,
        CURLE_SSL_CONNECT_ERROR,    CURLE_GOT_NOTHING,     CURLE_PARTIAL_FILE,
        CURLE_SEND_ERROR,           CURLE_RECV_ERROR,      CURLE_HTTP2,
        CURLE_HTTP2_STREAM};
    return std::ranges::count(kTransient, code) > 0;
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

// Takes the next bytes of a response, and returns false to end it.
using Receiver = std::function<bool(std::string_view)>;

size_t Receive(char* bytes, size_t /*one*/, size_t count, void* receiver) {
  return (*static_cast<Receiver*>(receiver))({bytes, count}) ? count : CURL_WRITEFUNC_ERROR;
}

// Makes one request, which appends to the partial file.
Response Transfer(const File& partial, const datasets::PinnedFile& pin, const std::string& url,
                  Progress& progress) {
  uint64_t size = partial.Size();
  std::exception_ptr failure;  // It must not pass through libcurl.
  Receiver append = [&](std::string_view bytes) {
    // A copy that was compressed again may be larger, but not without end.
    if (size + bytes.size() > 2 * pin.bytes) return false;
    try {
      partial.Write(size, bytes);
    } catch (const Error&) {
      failure = std::current_exception();
      return false;
    }
    size += bytes.size();
    progress.Report([&] {
      return Concat("downloading ", pin.name, ": ", FormatBytes(size), " of ",
                    FormatBytes(pin.bytes));
    });
    return true;
  };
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
  curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(size));
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, message.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &append);
  if (const auto bundle = Certificates()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle->c_str());
  if (const auto folder = Environment("SSL_CERT_DIR"))
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder->c_str());
  Response response{.code = curl_easy_perform(curl)};
  if (failure) std::rethrow_exception(failure);
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.http_status);
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &response.retry_after_seconds);
  response.problem = message.data();
  // libcurl quotes a proxy's address that it cannot parse, password and all.
  if (response.problem.empty() || response.problem.find('@') != std::string::npos)
    response.problem = curl_easy_strerror(response.code);
  return response;
}

// Returns what went wrong, or nothing once `partial` is the pinned file.
std::optional<Response> Complete(const File& partial, const datasets::PinnedFile& pin,
                                 const std::string& url, Progress& progress) {
  constexpr long kRangeNotSatisfiable = 416;
  bool started_over = false;
  for (int attempt = 1;; ++attempt) {
    const uint64_t before = partial.Size();
    Response response = Transfer(partial, pin, url, progress);
    const bool cannot_resume = response.code == CURLE_RANGE_ERROR ||
                               response.code == CURLE_BAD_DOWNLOAD_RESUME ||
                               response.http_status == kRangeNotSatisfiable;
    if (response.code == CURLE_OK || response.code == CURLE_WRITE_ERROR || cannot_resume) {
      if (Matches(partial.Path(), pin)) return std::nullopt;
      partial.Resize(0);
      // The part from an earlier attempt may be to blame, so start over once.
      if (before > 0 && !std::exchange(started_over, true)) continue;
      if (!cannot_resume) response.problem = kWrongChecksum;
      return response;
    }
    if (partial.Size() == before || attempt >= kMostResumptions) return response;
  }
}

// Asks the addresses in turn, and after a pause again those whose failure is transient. Returns the
// last failure at each, or nothing once `partial` is the pinned file.
std::vector<Response> CompleteFromAny(const File& partial, const datasets::PinnedFile& pin,
                                      const std::vector<std::string>& urls, Progress& progress) {
  const double deadline = MonotonicSeconds() + kRetrySeconds;
  std::vector<Response> failures(urls.size());
  for (int round = 0;; ++round) {
    double pause = kFirstPauseSeconds * (1 << round);
    for (size_t i = 0; i < urls.size(); ++i) {
      if (round > 0 && !failures[i].IsTransient()) continue;
      const std::optional<Response> failure = Complete(partial, pin, urls[i], progress);
      if (!failure) return {};
      failures[i] = *failure;
      pause = std::clamp<double>(failure->retry_after_seconds, pause, kRetrySeconds);
    }
    if (round + 1 == kMostRounds || std::ranges::none_of(failures, &Response::IsTransient) ||
        (round > 0 && MonotonicSeconds() + pause > deadline)) {
      return failures;
    }
    for (const double end = MonotonicSeconds() + pause; MonotonicSeconds() < end;) {
      progress.Report([&] { return "waiting to ask for " + pin.name + " again"; });
      SleepSeconds(0.1);
    }
  }
}

std::string AdviceFor(const std::vector<Response>& failures, const std::string& set) {
  for (const Response& failure : failures) {
    if (failure.code == CURLE_PEER_FAILED_VERIFICATION || failure.code == CURLE_SSL_CACERT_BADFILE)
      return "set SSL_CERT_FILE to a PEM file with the certificate of your site's authority";
  }
  if (std::ranges::count(failures, kWrongChecksum, &Response::problem) > 0) {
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
  // The partial file is hidden, so that it is never taken for data. One that another user left
  // cannot be continued.
  const fs::path hidden = folder / ("." + pin.name + ".part");
  if (access(hidden.c_str(), W_OK) != 0) fs::remove(hidden);
  const File partial = File::Create(hidden);
  RequireSpace(folder, pin.bytes - std::min(pin.bytes, partial.Size()), "downloading " + pin.name);
  const std::vector<Response> failures = CompleteFromAny(partial, pin, urls, progress);
  if (failures.empty()) {
    partial.Sync();
    return Publish(hidden, target);
  }
  if (partial.Size() == 0) fs::remove(hidden);
  Words problems;
  for (size_t i = 0; i < urls.size(); ++i)
    problems.push_back(WithoutCredentials(urls[i]) + " (" + failures[i].problem + ")");
  throw Error("cannot download " + Join(problems, " or "), AdviceFor(failures, folder.filename()));
}

std::string MirrorUrl(const std::string& text) {
  const std::string trimmed(Trim(text));
  Url url;
  if (trimmed.starts_with('/')) {
    url.Set(CURLUPART_URL, "file:///");
    url.Set(CURLUPART_PATH, trimmed.c_str(), CURLU_URLENCODE);
  } else if (const CURLUcode code = url.Set(CURLUPART_URL, trimmed.c_str()); code != CURLUE_OK) {
    throw MirrorError(curl_url_strerror(code));
  }
  const std::string scheme = url.Get(CURLUPART_SCHEME);
  if (scheme != "https" && scheme != "http" && scheme != "file")
    throw MirrorError("Unsupported scheme");
  // In "https://name:12/34@host", the password would be taken for a port and a path.
  if (!url.Get(CURLUPART_QUERY).empty() || !url.Get(CURLUPART_FRAGMENT).empty() ||
      (scheme != "file" && url.Get(CURLUPART_PATH).find('@') != std::string::npos)) {
    throw MirrorError("It has ?, # or @ after the host");
  }
  const std::string whole = url.Get(CURLUPART_URL);
  return whole.ends_with('/') ? whole : whole + '/';
}

}  // namespace trainbench::data
