// One request, through libcurl.
#pragma once

#include <curl/curl.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace trainbench {

class Url {
 public:
  CURLUcode Set(CURLUPart part, const char* text, unsigned flags = 0) {
    return curl_url_set(handle_.get(), part, text, flags);
  }

  // Returns an empty text if the URL has no such part.
  std::string Get(CURLUPart part) const;

 private:
  std::unique_ptr<CURLU, void (*)(CURLU*)> handle_{curl_url(), curl_url_cleanup};
};

// Messages must use this, since they end up in logs and in the database.
std::string WithoutCredentials(const std::string& url);

struct HttpRequest {
  std::string url;
  uint64_t offset = 0;
  // Unless it is empty, it goes to the URL's own host and port, and to no other after a redirect.
  std::string bearer;
};

struct HttpResponse {
  CURLcode code;
  long http_status = 0;
  curl_off_t retry_after_seconds = 0;
  std::string problem;
  std::map<std::string, std::string> headers;  // The names are in lower case.

  // Returns an empty text if there is no such header.
  std::string Header(const std::string& name) const;
  bool IsTransient() const;
  // Then kCertificateAdvice helps.
  bool DistrustsServer() const;
};

inline constexpr const char* kCertificateAdvice =
    "set SSL_CERT_FILE to a PEM file with the certificate of your site's authority";

// Takes the next bytes of a response, and returns false to end it. It must not throw.
using HttpReceiver = std::function<bool(std::string_view)>;

// Follows redirects. It also reads file:// URLs.
HttpResponse HttpGet(const HttpRequest& request, HttpReceiver receiver);

}  // namespace trainbench
