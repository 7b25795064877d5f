#include "common/base/http.h"

#include <algorithm>
#include <array>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/version.h"

namespace trainbench {
namespace {

constexpr long kConnectSeconds = 15;
constexpr long kStallSeconds = 30;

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

size_t Receive(char* bytes, size_t /*one*/, size_t count, void* receiver) {
  return (*static_cast<HttpReceiver*>(receiver))({bytes, count}) ? count : CURL_WRITEFUNC_ERROR;
}

}  // namespace

std::string Url::Get(CURLUPart part) const {
  char* text = nullptr;
  curl_url_get(handle_.get(), part, &text, 0);
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return text == nullptr ? "" : text;
}

std::string WithoutCredentials(const std::string& url) {
  Url parsed;
  parsed.Set(CURLUPART_URL, url.c_str());
  // A token is often given as the user's name.
  parsed.Set(CURLUPART_USER, nullptr);
  parsed.Set(CURLUPART_PASSWORD, nullptr);
  return parsed.Get(CURLUPART_URL);
}

std::string HttpResponse::Header(const std::string& name) const {
  return headers.contains(name) ? headers.at(name) : "";
}

bool HttpResponse::IsTransient() const {
  if (code == CURLE_HTTP_RETURNED_ERROR)
    return http_status == 408 || http_status == 429 || http_status >= 500;
  constexpr std::array kTransient = {
      CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_OPERATION_TIMEDOUT,
      CURLE_SSL_CONNECT_ERROR,    CURLE_GOT_NOTHING,     CURLE_PARTIAL_FILE,
      CURLE_SEND_ERROR,           CURLE_RECV_ERROR,      CURLE_HTTP2,
      CURLE_HTTP2_STREAM};
  return std::ranges::count(kTransient, code) > 0;
}

bool HttpResponse::DistrustsServer() const {
  return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
}

HttpResponse HttpGet(const HttpRequest& request, HttpReceiver receiver) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  std::array<char, CURL_ERROR_SIZE> message{};
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, Concat("trainbench/", kVersion).c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https,file");
  curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                   request.url.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 100L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(request.offset));
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, message.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &receiver);
  if (const auto bundle = Certificates()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle->c_str());
  if (const auto folder = Environment("SSL_CERT_DIR"))
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder->c_str());
  if (!request.bearer.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.bearer.c_str());
  }
  HttpResponse response{.code = curl_easy_perform(curl)};
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.http_status);
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &response.retry_after_seconds);
  for (curl_header* header = nullptr;
       (header = curl_easy_nextheader(curl, CURLH_HEADER, -1, header)) != nullptr;) {
    response.headers[Lowercase(header->name)] = header->value;
  }
  response.problem = message.data();
  // libcurl quotes a proxy's address that it cannot parse, password and all.
  if (response.problem.empty() || response.problem.find('@') != std::string::npos)
    response.problem = curl_easy_strerror(response.code);
  return response;
}

}  // namespace trainbench
