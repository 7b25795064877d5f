#include "common/protocol/secrets.h"

#include <gtest/gtest.h>

#include "common/base/error.h"
#include "common/base/text.h"

namespace trainbench {
namespace {

v1::RunSpec ScriptWith(const std::string& arguments) {
  v1::RunSpec spec;
  for (const std::string& word : Split(arguments, ' ')) spec.mutable_script()->add_arguments(word);
  return spec;
}

TEST(Secrets, AreMaskedByNameAndComeBack) {
  const std::pair<const char*, const char*> cases[] = {
      {"--hf-token a --lr 1", "--hf-token *** --lr 1"},
      {"--HF_TOKEN=a=b -password -x", "--HF_TOKEN=*** -password ***"},
      {"--apiKey a --apikey b --aws-secret-access-key c",
       "--apiKey *** --apikey *** --aws-secret-access-key ***"},
      {"+wandb.api_key=a --env=CLIENT_SECRET=b", "+wandb.api_key=*** --env=CLIENT_SECRET=***"},
      {"--token a --token b --token a", "--token *** --token ***2 --token ***"},
      {"--db=postgres://me:p@ss@host:5/x,ftp://u:a/b@c",
       "--db=postgres://me:***@host:5/x,ftp://u:***@c"},
      {"--secret-key a --authtoken b", "--secret-key *** --authtoken ***"},
      {"--use-auth-token --experts-per-token 2", nullptr},
      {"--max-tokens 5 --tokenizer gpt2 --num_key_value_heads 8 --key k token x", nullptr},
      {"http://host:80/a@b ssh://git@host/x http://[::1]:80/@", nullptr},
  };
  for (const auto& [typed, stored] : cases) {
    SCOPED_TRACE(typed);
    Secrets secrets;
    v1::RunSpec spec = ScriptWith(typed);
    for (int times = 0; times < 2; ++times) {
      secrets.Conceal(spec);
      EXPECT_EQ(Join(spec.script().arguments(), " "), stored != nullptr ? stored : typed);
    }
    EXPECT_EQ(Join(secrets.Revealed(spec).script().arguments(), " "), typed);
    if (stored != nullptr) {
      EXPECT_THROW(Secrets().Revealed(spec), Error);
    }
  }
}

TEST(Secrets, ASettingIsOneIfItsPlaceholderStandsForOne) {
  v1::RunSpec spec = ScriptWith("--token {t} --url s3://me:{p}@store {n}");
  spec.mutable_settings()->insert({{"t", "a"}, {"p", "b"}, {"n", "c"}});
  Secrets secrets;
  secrets.Conceal(spec);
  EXPECT_EQ(Join(spec.script().arguments(), " "), "--token {t} --url s3://me:{p}@store {n}");
  EXPECT_EQ(spec.settings().at("t") + spec.settings().at("p") + spec.settings().at("n"), "******c");
  EXPECT_EQ(secrets.Revealed(spec).settings().at("p"), "b");
}

TEST(Secrets, ASettingWithCapitalsHasTheSameMaskInRequestAndRun) {
  v1::CampaignRequest request;
  v1::ScriptWork& script = (*request.mutable_scripts())["a.py"];
  script.add_arguments("{myToken}");
  v1::Sweep& sweep = *request.add_sweeps();
  sweep.add_workloads("a.py");
  (*sweep.mutable_settings())["mytoken"].add_values("hush");
  ConcealSecrets(request);
  EXPECT_EQ(sweep.settings().at("mytoken").values(0), "***");
  v1::RunSpec spec;
  spec.mutable_script()->add_arguments("{myToken}");
  (*spec.mutable_settings())["myToken"] = "***";
  EXPECT_EQ(Secrets(request.secrets()).Revealed(spec).settings().at("myToken"), "hush");
}

TEST(Placeholders, AreNamesInBracesWithoutADollar) {
  EXPECT_EQ(
      Join(PlaceholdersIn("{a.b_c}{numWorkers},{{_x-1}} ${seed} {0} {} {a b} $ {z} {open"), " "),
      "a.b_c numWorkers _x-1 z");
}

TEST(Secrets, OutputLosesThemAlsoWhenEscapedOrAlikeAtFirst) {
  Secrets secrets;
  v1::RunSpec spec =
      ScriptWith(R"(--password Tr0ub\4'd"or --token 0123456789a --token 0123456789bc)");
  secrets.Conceal(spec);
  EXPECT_EQ(secrets.Scrub(R"('Tr0ub\\4\'d"or' "Tr0ub\\4'd\"or" 0123456789bc)"),
            R"('***' "***" ***)");
}

TEST(Secrets, OutputLosesThemAlsoWhereALineWasCut) {
  Secrets secrets;
  v1::RunSpec spec = ScriptWith("--token hf_0123456789 --pad-token 0");
  secrets.Conceal(spec);
  EXPECT_EQ(secrets.Scrub("xhf_0123456789y, pad 0, step 100, http://a:b@c, hf_012345"),
            "x***y, pad ***, step 100, http://a:***@c, ***");
}

}  // namespace
}  // namespace trainbench
