#include "coordinator/server/credentials.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <memory>
#include <nlohmann/json.hpp>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/protocol/connection.h"

namespace trainbench::server {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Credentials, private_key, certificate, token)

namespace {

template <typename Object, typename Free>
auto Owned(Object* object, Free free) {
  if (object == nullptr) throw Error("OpenSSL cannot make a certificate", "check OPENSSL_CONF");
  return std::unique_ptr<Object, Free>(object, free);
}

template <typename Write>
std::string Pem(Write write) {
  const auto memory = Owned(BIO_new(BIO_s_mem()), BIO_free);
  write(memory.get());
  char* text = nullptr;
  const long size = BIO_get_mem_data(memory.get(), &text);
  return {text, static_cast<size_t>(size)};
}

Credentials MakeCredentials() {
  const auto key = Owned(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const auto owned = Owned(X509_new(), X509_free);
  X509* certificate = owned.get();
  X509_set_version(certificate, X509_VERSION_3);
  ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1);
  // Peers pin the certificate, so its dates add nothing, and must not trip a wrong clock.
  ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z");
  ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z");
  X509_NAME* name = X509_get_subject_name(certificate);
  X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>(kCertificateName), -1, -1, 0);
  X509_set_issuer_name(certificate, name);
  const std::string dns_name = std::string("DNS:") + kCertificateName;
  const auto extension =
      Owned(X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, dns_name.c_str()),
            X509_EXTENSION_free);
  X509_add_ext(certificate, extension.get(), -1);
  X509_set_pubkey(certificate, key.get());
  if (X509_sign(certificate, key.get(), EVP_sha256()) == 0) {
    throw Error("OpenSSL cannot sign a certificate", "check OPENSSL_CONF");
  }
  return {Pem([&](BIO* out) {
            PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          }),
          Pem([&](BIO* out) { PEM_write_bio_X509(out, certificate); }), RandomHex(64)};
}

}  // namespace

Credentials LoadCredentials(const std::filesystem::path& home) {
  std::filesystem::path file = home / "credentials.json";
  // In a shared home, that file is the first user's.
  if (struct stat status{}; stat(file.c_str(), &status) == 0 && status.st_uid != getuid() &&
                            access(file.c_str(), R_OK) != 0) {
    file.replace_filename("credentials-" + std::to_string(getuid()) + ".json");
  }
  if (!std::filesystem::exists(file)) {
    WriteFileAtomically(file, nlohmann::json(MakeCredentials()).dump(2), 0600);
  }
  try {
    return nlohmann::json::parse(ReadFile(file).value_or("")).get<Credentials>();
  } catch (const nlohmann::json::exception&) {
    throw Error("cannot read " + file.string(),
                "fix its permissions, or delete it to get new ones");
  }
}

}  // namespace trainbench::server
