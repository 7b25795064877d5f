#include "common/base/digest.h"

#include <openssl/evp.h>

#include <array>
#include <boost/algorithm/hex.hpp>

#include "common/base/error.h"

namespace trainbench {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!context_ || EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) != 1) {
    throw Error("OpenSSL offers no SHA-256", "check OPENSSL_CONF");
  }
}

Sha256& Sha256::Add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  return *this;
}

std::string Sha256::Hex() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal_ex(context_.get(), digest.data(), &size);
  return boost::algorithm::hex_lower(std::string(digest.begin(), digest.begin() + size));
}

}  // namespace trainbench
