#include <gmock/gmock.h>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/protocol/json.h"
#include "coordinator/client/slurm/needs.h"
#include "coordinator/client/slurm/notation.h"
#include "coordinator/client/slurm/site_file.h"
#include "coordinator/scheduler/settings.h"

namespace trainbench::slurm {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(NotationTest, CompressesHostLists) {
  const std::pair<Words, const char*> cases[] = {
      {{}, ""},
      {{"n1"}, "n1"},
      {{"gpu07", "gpu02", "gpu01", "gpu03", "gpu02", "login"}, "gpu[01-03,07],login"},
      {{"n10", "n9", "n8"}, "n[8-10]"},
      {{"n09", "n10", "n1"}, "n[1,09-10]"},
      {{"n1", "n02"}, "n[1,02]"},
      {{"r1n1", "r1n2", "r2n1"}, "r1n[1-2],r2n1"},
  };
  for (const auto& [names, want] : cases) EXPECT_EQ(HostList(names), want);
}

TEST(NotationTest, ReadsTimesAndSizesAsSbatchDoes) {
  const std::pair<const char*, uint32_t> times[] = {
      {"90", 90},      {"10:30", 11},        {"1:30:00", 90}, {"2-3", 3060},
      {"1-0:5", 1445}, {"1-01:00:01", 1501}, {"1.5h", 90},    {"2 d", 2880}};
  for (const auto& [text, want] : times) EXPECT_EQ(ParseMinutes(text), want) << text;
  for (const char* text : {"", "0", "-5", "1:2:3:4", "infinite", "1,5h", "1e9"}) {
    EXPECT_EQ(ParseMinutes(text), std::nullopt) << text;
  }
  EXPECT_EQ(FormatMinutes(1501), "1-01:01:00");
  EXPECT_EQ(ParseMebibytes("1.5 GiB"), 1536U);
  EXPECT_EQ(ParseMebibytes("500"), 500U);
  EXPECT_EQ(ParseMebibytes("-1G"), std::nullopt);
}

TEST(NotationTest, ReadsGpus) {
  using Gpus = std::map<std::string, uint32_t>;
  const std::pair<const char*, Gpus> cases[] = {
      {"(null)", {}},
      {"gpu:2", {{kAnyGpu, 2}}},
      {"gpu:a100:4(S:0,1),mps:400,gpu:1g.10gb:7(S:1)", {{"a100", 4}, {"1g.10gb", 7}}},
      {"gres:gpu:v100:2", {{"v100", 2}}},
      {"gres/gpu:3090=2", {{"3090", 2}}},
      {"gpu:0", {}},
  };
  for (const auto& [text, want] : cases) EXPECT_EQ(ParseGpus(text), want) << text;
}

SiteFile Read(const std::string& text) {
  const std::filesystem::path home = testing::TempDir() + "site-" + RandomHex(8);
  std::filesystem::create_directory(home);
  const std::shared_ptr<void> remover(nullptr, [&](void*) { std::filesystem::remove_all(home); });
  WriteFileAtomically(SitePath(home), text);
  return ReadSiteFile(home);
}

TEST(NeedsTest, AllowsForLengthsThatAdaptAndForAScriptsSearch) {
  const auto seconds = [](const std::string& workload, const std::string& more) {
    v1::CampaignRequest request;
    EXPECT_TRUE(JsonToMessage(
        Concat(R"({"id": "test", "scripts": {"a.py": {"arguments": ["{batch}"]}}, "sweeps": [{)",
               more, R"(, "workloads": [")", workload, R"("]}]})"),
        request));
    return NeedsOf(scheduler::Completed(request), 1).seconds(4, 0);
  };
  const std::string batch = R"("batches": [{"per_rank": 8}])";
  EXPECT_GE(seconds("fnn", batch), seconds("fnn", batch + R"(, "lengths": [{"seconds": 6}])"));
  EXPECT_GE(seconds("a.py", batch), seconds("a.py", batch + R"(, "lengths": [{"seconds": 120}])"));
  EXPECT_GT(seconds("a.py", R"("batches": [{"max": true}])"), seconds("a.py", batch) + 600);
}

TEST(SiteFileTest, APartitionOverridesTheDefaults) {
  const SiteFile site = Read(R"(
currency: EUR
account: lab
qos: normal
modules: gcc/13 python
price: {core_hour: 0.01}
partitions:
  GPU: {qos: fast, modules: [cuda], time: 1:30:00, idle: 5m, price: {gpu_hour: 2}}
  cpu:
)");
  const JobSettings gpu = site.SettingsOf("Gpu");
  EXPECT_EQ(Concat(site.prices.currency, ' ', gpu.account, ' ', gpu.qos, ' ', *gpu.minutes),
            "EUR lab fast 90");
  EXPECT_EQ(gpu.idle_s, 300);
  EXPECT_THAT(gpu.modules, ElementsAre("gcc/13", "python", "cuda"));
  EXPECT_EQ(site.prices.PriceOf("gpu")->gpu_hour, 2);
  EXPECT_EQ(site.prices.PriceOf("gpu")->core_hour, std::nullopt);
  EXPECT_EQ(site.prices.PriceOf("cpu")->core_hour, 0.01);
  EXPECT_EQ(site.prices.PriceOf("")->core_hour, 0.01);
  EXPECT_FALSE(Read("price: {node_hour: , gpu_hour: }").prices.PriceOf(""));
  EXPECT_FALSE(Read("# nothing yet\n").prices.PriceOf(""));
}

TEST(SiteFileTest, SbatchOptionsThatHaveAKeyBecomeItsValue) {
  const JobSettings settings =
      Read("sbatch: [-Cgenoa, --mem=2G, -c4, --time=0, -xn1, --exclude=n2, --exclusive]")
          .SettingsOf("cpu");
  EXPECT_EQ(Concat(settings.constraint, ' ', *settings.memory_mib, ' ', *settings.cpus),
            "genoa 2048 4");
  EXPECT_THAT(settings.sbatch, ElementsAre("--time=0", "-xn1", "--exclude=n2", "--exclusive"));
  EXPECT_EQ(settings.SbatchValue("--exclude", "-x"), "n2");
  EXPECT_EQ(settings.SbatchValue("--exclusive"), "");
  EXPECT_EQ(settings.SbatchValue("--hint"), std::nullopt);
}

TEST(SiteFileTest, NamesTheLineOfAMistake) {
  const std::pair<const char*, const char*> cases[] = {
      {"qos: a\nacount: b", "line 2: unknown key 'acount'"},
      {"partitions:\n  gpu:\n    cpus: 0", "line 3: cpus cannot be '0'"},
      {"price:\n  gpu_hour: 1,50", "line 2: gpu_hour cannot be '1,50'"},
      {"price: {gpu_hour: -1}", "gpu_hour cannot be '-1'"},
      {"account: \"a\\nb\"", "line break"},
      {"sbatch: -Mother", "choose the cluster with SLURM_CLUSTERS"},
      {"sbatch: --reservation course", "joined to its value by ="},
  };
  for (const auto& c : cases) {
    EXPECT_THAT([&] { Read(c.first); }, ThrowsMessage<InputError>(HasSubstr(c.second)));
  }
}

}  // namespace
}  // namespace trainbench::slurm
