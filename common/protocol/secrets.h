#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "trainbench/v1/campaign.pb.h"

namespace trainbench {

// The passwords in a campaign's URLs, and the values of its scripts' arguments whose name ends in
// the word token, secret, password, api-key or access-key. Whatever is stored or shown has a mask
// in their place: "***", or "***2" for a second value of the same name.
class Secrets {
 public:
  // The key is a name with its mask, such as "hf-token ***".
  using Values = std::map<std::string, std::string>;

  Secrets() = default;
  template <typename Map>
  explicit Secrets(const Map& values) : values_(values.begin(), values.end()) {}

  // Each replaces the secrets by masks, and keeps them. Safe to repeat.
  void Conceal(v1::CampaignRequest& request);
  void Conceal(v1::RunSpec& spec);

  // Fills the secrets in, for the process that needs them. Throws Error if one is lacking.
  v1::RunSpec Revealed(v1::RunSpec spec) const;
  // Returns the keys of the secrets that the request's runs need and that we lack.
  std::set<std::string> Lacking(v1::CampaignRequest request) const;

  // Removes these secrets, parts of them, and any password in a URL from a process's output.
  std::string Scrub(std::string text) const;

  const Values& All() const { return values_; }

 private:
  std::string Mask(const std::string& name, const std::string& value);
  std::string ConcealName(std::string workload) const;

  Values values_;
};

// Moves the request's secrets into its field `secrets`.
void ConcealSecrets(v1::CampaignRequest& request);

// Returns the names that stand in braces in a script's argument, as in "--lr={lr}".
// "${name}" belongs to Hydra or a shell.
std::vector<std::string> PlaceholdersIn(const std::string& text);

// Recognises a URL with a password, and NAME=VALUE with a secret's name.
bool HoldsSecret(const std::string& text);

}  // namespace trainbench
