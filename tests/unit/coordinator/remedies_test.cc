// What a refusal suggests is accepted. Commands are drawn from seeds.
#include <regex>
#include <set>

#include "coordinator/client/request/earlier_campaign.h"
#include "tests/unit/coordinator/drawn_commands.h"

namespace trainbench::cli {
namespace {

// Returns nothing if it is accepted.
std::string RefusalOf(const std::function<v1::CampaignRequest()>& ask) {
  try {
    Accepted(ask());
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

// Returns the options as each remedy would have them that names both an option and its value.
std::vector<Choices> Remedies(const std::string& refusal, const Choices& choices) {
  static const std::regex kRemedy(
      R"((?:use|give) --(engine|precision|device|shard) (\w+)(?: or (\w+))?(, without [^;]*)?)");
  std::vector<Choices> remedies;
  for (auto it = std::sregex_iterator(refusal.begin(), refusal.end(), kRemedy);
       it != std::sregex_iterator(); ++it) {
    Choices kept = choices;
    const std::string left_out =
        (*it)[4].str() + (refusal.find("leave it out, and") == std::string::npos
                              ? ""
                              : refusal.substr(0, refusal.find(';')));
    std::erase_if(kept, [&](const auto& option) {
      return left_out.find("--" + option.first) != std::string::npos;
    });
    for (const int value : {2, 3}) {
      if ((*it)[value].matched) remedies.push_back(Override(kept, {{(*it)[1], {(*it)[value]}}}));
    }
  }
  return remedies;
}

TEST(RemedyProperty, TheOptionsThatARefusalNamesAreAccepted) {
  std::set<Words> engines;
  for (uint32_t seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    std::mt19937 random(seed);
    const auto command = DrawCommand(random);
    const auto refusal_of = [&](const Choices& choices) {
      return RefusalOf([&] { return BuildRequest(command.first, choices); });
    };
    // With two faults, no remedy for the first is accepted.
    const Choices base =
        Override(command.second, {{"engine", {Pick(random, AllNames<run::Engine>())}}});
    if (!refusal_of(base).empty()) continue;
    // An engine of one rank lets "all" pass, which is then a second fault for another engine.
    if (base.contains("ranks-per-node") && base.at("ranks-per-node") == Words{"all"}) continue;
    for (int i = 0; i < 4; ++i) {
      const Choices choices = Override(base, DrawOption(random));
      const std::string refusal = refusal_of(choices);
      for (const Choices& remedy : Remedies(refusal, choices)) {
        EXPECT_EQ(refusal_of(remedy), "")
            << command.first[0] << testing::PrintToString(choices) << '\n'
            << refusal;
        engines.insert(remedy.at("engine"));
      }
    }
  }
  EXPECT_THAT(engines, testing::IsSupersetOf({Words{"libtorch"}, Words{"pytorch"}, Words{"jax"}}));
}

TEST(RemedyProperty, AnOptionThatCannotReachAnEarlierScriptGetsAWholeCommand) {
  int commands = 0;
  for (uint32_t seed = 0; seed < 200 && !HasFailure(); ++seed) {
    std::mt19937 random(seed);
    const auto command = DrawCommand(random);
    const auto first = [&] { return BuildRequest(command.first, command.second); };
    if (!command.first[0].ends_with(".py") || !RefusalOf(first).empty()) continue;
    const Choices further = Pick<Choices>(random, {{{"batch", {"32,64"}}},
                                                   {{"global-batch", {"32"}}},
                                                   {{"precision", {"bf16"}}, {"seed", {"3"}}}});
    const std::string refusal =
        RefusalOf([&] { return RequestLike(Accepted(first()), std::nullopt, further); });
    if (refusal.empty()) continue;
    SCOPED_TRACE(refusal);
    ASSERT_THAT(refusal, testing::HasSubstr("trainbench run "));
    const auto again = Parse(refusal.substr(refusal.find("trainbench run ")));
    EXPECT_EQ(RefusalOf([&] { return BuildRequest(again.first, again.second); }), "");
    for (const auto& [name, values] : further) EXPECT_EQ(again.second.at(name), values);
    ++commands;
  }
  EXPECT_GT(commands, 5);
}

}  // namespace
}  // namespace trainbench::cli
