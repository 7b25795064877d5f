#include "agent/data/url.h"

#include <curl/curl.h>

#include <memory>

#include "common/base/error.h"
#include "common/base/text.h"

namespace trainbench::data {
namespace {

class Url {
 public:
  CURLUcode Set(CURLUPart part, const char* text, unsigned flags = 0) {
    return curl_url_set(handle_.get(), part, text, flags);
  }

  // Empty if the URL has no such part.
  std::string Get(CURLUPart part) const {
    char* text = nullptr;
    curl_url_get(handle_.get(), part, &text, 0);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return text == nullptr ? "" : text;
  }

 private:
  std::unique_ptr<CURLU, void (*)(CURLU*)> handle_{curl_url(), curl_url_cleanup};
};

InputError MirrorError(const std::string& cause) {
  return {"the mirror is no URL of a folder (" + cause + ")",
          "give one that starts with https://, http://, file:// or /, and write the characters "
          "/ ? # @ of a password as %2F %3F %23 %40"};
}

}  // namespace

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

std::string WithoutCredentials(const std::string& url) {
  Url parsed;
  parsed.Set(CURLUPART_URL, url.c_str());
  // A token is often given as the user's name.
  parsed.Set(CURLUPART_USER, nullptr);
  parsed.Set(CURLUPART_PASSWORD, nullptr);
  return parsed.Get(CURLUPART_URL);
}

}  // namespace trainbench::data
