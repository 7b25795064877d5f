#include "agent/data/download.h"

#include <unistd.h>

#include <algorithm>
#include <exception>

#include "agent/data/pins.h"
#include "common/base/http.h"
#include "common/base/text.h"

namespace trainbench::data {
namespace {

constexpr int kMostResumptions = 20;
constexpr int kMostRounds = 5;
constexpr double kFirstPauseSeconds = 0.5;
// No later round starts after this time, so that a node without internet access soon says so.
constexpr double kRetrySeconds = 90;
constexpr const char* kWrongChecksum = "the checksum is wrong";

InputError MirrorError(const std::string& cause) {
  return {"the mirror is no URL of a folder (" + cause + ")",
          "give one that starts with https://, http://, file:// or /, and write the characters "
          "/ ? # @ of a password as %2F %3F %23 %40"};
}

// Makes one request, which appends to the partial file.
HttpResponse Transfer(const File& partial, const datasets::PinnedFile& pin, const std::string& url,
                      Progress& progress) {
  uint64_t size = partial.Size();
  std::exception_ptr failure;  // It must not pass through libcurl.
  const auto append = [&](std::string_view bytes) {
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
  HttpResponse response = HttpGet({.url = url, .offset = size}, append);
  if (failure) std::rethrow_exception(failure);
  return response;
}

// Returns what went wrong, or nothing once `partial` is the pinned file.
std::optional<HttpResponse> Complete(const File& partial, const datasets::PinnedFile& pin,
                                     const std::string& url, Progress& progress) {
  constexpr long kRangeNotSatisfiable = 416;
  bool started_over = false;
  for (int attempt = 1;; ++attempt) {
    const uint64_t before = partial.Size();
    HttpResponse response = Transfer(partial, pin, url, progress);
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
std::vector<HttpResponse> CompleteFromAny(const File& partial, const datasets::PinnedFile& pin,
                                          const std::vector<std::string>& urls,
                                          Progress& progress) {
  const double deadline = MonotonicSeconds() + kRetrySeconds;
  std::vector<HttpResponse> failures(urls.size());
  for (int round = 0;; ++round) {
    double pause = kFirstPauseSeconds * (1 << round);
    for (size_t i = 0; i < urls.size(); ++i) {
      if (round > 0 && !failures[i].IsTransient()) continue;
      const std::optional<HttpResponse> failure = Complete(partial, pin, urls[i], progress);
      if (!failure) return {};
      failures[i] = *failure;
      pause = std::clamp<double>(failure->retry_after_seconds, pause, kRetrySeconds);
    }
    if (round + 1 == kMostRounds || std::ranges::none_of(failures, &HttpResponse::IsTransient) ||
        (round > 0 && MonotonicSeconds() + pause > deadline)) {
      return failures;
    }
    for (const double end = MonotonicSeconds() + pause; MonotonicSeconds() < end;) {
      progress.Report([&] { return "waiting to ask for " + pin.name + " again"; });
      SleepSeconds(0.1);
    }
  }
}

std::string AdviceFor(const std::vector<HttpResponse>& failures, const std::string& set) {
  if (std::ranges::any_of(failures, &HttpResponse::DistrustsServer)) return kCertificateAdvice;
  if (std::ranges::count(failures, kWrongChecksum, &HttpResponse::problem) > 0) {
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
  const std::vector<HttpResponse> failures = CompleteFromAny(partial, pin, urls, progress);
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
