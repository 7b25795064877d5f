#include "common/catalog/hugging_face/hub.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "common/base/files.h"
#include "common/base/http.h"
#include "common/base/text.h"
#include "common/catalog/yaml.h"

namespace trainbench::catalog {
namespace {

namespace fs = std::filesystem;

struct HubModel {
  std::string target;  // As the user writes it.
  std::string repository;
  std::string revision;
};

// Such a name is safe both in a path and in a URL.
bool IsPlainPart(const std::string& part) {
  return !part.empty() && !part.starts_with('.') && std::ranges::all_of(part, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  });
}

HubModel ParseName(const std::string& name) {
  const Words halves = Split(name, '@');
  HubModel model{"hf:" + ValidUtf8(name), halves.empty() ? "" : halves[0],
                 halves.size() == 2 ? halves[1] : "main"};
  const Words parts = Split(model.repository, '/');
  if (name.empty() || halves.size() > 2 || parts.size() > 2 ||
      !std::ranges::all_of(parts, IsPlainPart) ||
      !std::ranges::all_of(Split(model.revision, '/'), IsPlainPart)) {
    throw InputError(model.target + " is no name of a Hugging Face model",
                     "write hf:OWNER/NAME or hf:OWNER/NAME@REVISION, as in hf:Qwen/Qwen3-0.6B");
  }
  return model;
}

fs::path PathFrom(const char* variable, const fs::path& fallback) {
  std::string path = Environment(variable).value_or(fallback);
  if (path.starts_with("~/")) path.replace(0, 1, Environment("HOME").value_or("~"));
  return path;
}

fs::path Home() {
  return PathFrom("HF_HOME", PathFrom("XDG_CACHE_HOME", "~/.cache") / "huggingface");
}

fs::path Cache() {
  return PathFrom("HF_HUB_CACHE", PathFrom("HUGGINGFACE_HUB_CACHE", Home() / "hub"));
}

bool IsOn(const char* variable) {
  const std::string word = Lowercase(Environment(variable).value_or(""));
  return word == "1" || word == "true" || word == "yes" || word == "on";
}

// No message may repeat the token.
std::string Token() {
  if (IsOn("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  const fs::path file = PathFrom("HF_TOKEN_PATH", Home() / "token");
  const std::optional<std::string> variable = Environment("HF_TOKEN");
  std::string token(Trim(variable ? *variable : ReadFile(file).value_or("")));
  if (std::ranges::all_of(token, [](unsigned char c) { return std::isgraph(c) != 0; }))
    return token;
  throw InputError((variable ? "HF_TOKEN" : file.string()) + " holds more than a token",
                   "give it the token alone, without spaces or line breaks");
}

[[noreturn]] void Explain(const HubModel& model, const std::string& url,
                          const HttpResponse& response, bool has_token) {
  const std::string code = response.Header("x-error-code");
  const std::string log_in = has_token ? "check that HF_TOKEN, or the token of `hf auth login`, is "
                                         "valid and may read it"
                                       : "set HF_TOKEN, or run `hf auth login`";
  if (code == "GatedRepo") {
    throw InputError(model.target + " is gated",
                     "accept its terms on its page at Hugging Face, and " + log_in);
  }
  if (code == "RevisionNotFound") {
    throw InputError(Concat("hf:", model.repository, " has no revision ", model.revision),
                     "name a branch, a tag or a commit");
  }
  if (code == "EntryNotFound") {
    throw InputError(model.target + " has no config.json",
                     "name the model that it was made from, in the format of transformers");
  }
  const long status = response.http_status;
  const std::string where = WithoutCredentials(url);
  if (status == 401 || status == 403 || status == 404) {
    throw InputError(Concat(model.target, " does not exist, or is private or gated (HTTP ", status,
                            " from ", where, ")"),
                     "check the name; if it is right, " + log_in);
  }
  throw Error(Concat("cannot download ", where, " (", response.problem, ")"),
              response.DistrustsServer()
                  ? kCertificateAdvice
                  : "try again, check HF_ENDPOINT and https_proxy, or give the path of a copy of "
                    "the config.json");
}

std::string Download(const HubModel& model) {
  std::string endpoint(Trim(Environment("HF_ENDPOINT").value_or("https://huggingface.co")));
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://"))
    throw InputError("HF_ENDPOINT is no URL", "begin it with https://, or unset it");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  const std::string url =
      Concat(endpoint, '/', model.repository, "/resolve/",
             boost::replace_all_copy(model.revision, "/", "%2F"), "/config.json");
  const std::string token = Token();
  std::string text;
  const HttpResponse response = HttpGet({.url = url, .bearer = token}, [&](std::string_view bytes) {
    text += bytes;
    return text.size() <= kMaxYamlBytes;
  });
  if (text.size() > kMaxYamlBytes) {
    throw InputError(
        Concat("the config.json of ", model.target, " is larger than ", FormatBytes(kMaxYamlBytes)),
        "check that it is a language model");
  }
  if (response.code != CURLE_OK) Explain(model, url, response, !token.empty());
  return text;
}

}  // namespace

fs::path CachedConfig(const fs::path& model_folder, const std::string& revision) {
  const std::string commit = ReadFile(model_folder / "refs" / revision).value_or(revision);
  return model_folder / "snapshots" / Trim(commit) / "config.json";
}

std::string ReadHubConfig(const std::string& name) {
  const HubModel model = ParseName(name);
  const std::string folder = "models--" + boost::replace_all_copy(model.repository, "/", "--");
  const fs::path cached = CachedConfig(Cache() / folder, model.revision);
  std::error_code ignored;
  if (fs::is_regular_file(cached, ignored)) return ReadYamlFile(cached);
  for (const char* variable : {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
    if (!IsOn(variable)) continue;
    throw InputError(Concat(model.target, " is not in the cache ", Cache().string(), ", and ",
                            variable, " forbids a download"),
                     "unset that, or give the path of a copy of its config.json");
  }
  return Download(model);
}

}  // namespace trainbench::catalog
