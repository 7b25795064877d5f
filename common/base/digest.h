#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace trainbench {

// Link trainbench_digest, which brings OpenSSL; the worker does without.
class Sha256 {
 public:
  Sha256();
  Sha256& Add(std::string_view bytes);
  // Ends the digest.
  std::string Hex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace trainbench
