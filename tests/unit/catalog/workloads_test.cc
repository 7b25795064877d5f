#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "common/catalog/catalog.h"
#include "common/model/memory.h"
#include "tests/unit/catalog/support.h"

namespace trainbench::catalog {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::Pair;
using ::testing::Pointwise;

model::Model Workload(const std::string& name, const Settings& settings = {},
                      const std::optional<DataFacts>& data = std::nullopt) {
  return Lower(Bundled(name), settings, data);
}

TEST(WorkloadsTest, CountsEqualThoseOfPyTorch) {
  const struct {
    const char* name;
    Settings settings;
    int64_t parameters;
    int64_t macs;
  } cases[] = {
      {"fnn", {}, 517'642, 517'120},
      {"cnn-mnist", {}, 206'922, 1'218'048},
      {"rnn", {}, 54'538, 1'477'888},
      {"gan", {}, 283'920 + 267'009, 1'364'736},
      {"cnn-224", {}, 2'792'739, 128'647'552},
      {"cnn-224", {{"classes", "102"}}, 2'792'544 + 65 * 102, 128'647'360 + 64 * 102},
      {"cnn-cifar", {}, 210'998, 1'827'816},
      {"xmc", {{"features", "135909"}, {"labels", "670091"}}, 103'838'219, 85'771'648 + 128 * 32},
      {"resnet18", {{"classes", "10"}, {"image", "32"}}, 11'181'642, 37'016'576},
      {"resnet18", {{"classes", "10"}}, 11'181'642, 1'813'566'464},
      {"resnet18", {{"stem", "cifar"}}, 11'173'962, 555'422'720},
      {"resnet-scratch", {}, 11'169'162, 555'422'720},
      {"paradnn-fc",
       {{"layers", "4"}, {"nodes", "32"}, {"input", "2000"}, {"output", "200"}},
       73'800,
       73'472},
      {"paradnn-cnn",
       {{"block", "residual"}, {"blocks", "1"}, {"filters", "16"}, {"image", "200"}},
       374'244,
       65'634'560},
      {"paradnn-cnn", {{"block", "bottleneck"}, {"image", "300"}}, 4'602'884, 214'624'448},
      {"paradnn-rnn",
       {{"cell", "basic"}, {"embed", "100"}, {"length", "10"}, {"vocabulary", "1024"}},
       226'024,
       1'224'000},
      {"autoencoder", {}, 419'120, 417'792},
      {"lstm", {}, 214'282, 5'907'712},
      {"gru", {}, 161'034, 4'431'104},
      {"transformer", {}, 60'917'760, 3'967'811'584},
      {"transformer-small", {}, 110'400, 3'538'944},
      {"resnet18", {}, 11'689'512, 1'814'073'344},
      {"resnet50", {}, 25'557'032, 4'089'184'256},
      {"alexnet", {}, 61'100'840, 714'188'480},
      {"vgg16", {}, 138'357'544, 15'470'264'320},
      {"densenet121", {}, 7'978'856, 2'834'161'664},
      {"vit-b16", {}, 86'567'656, 17'563'828'224},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    const model::Model model = Workload(c.name, c.settings);
    EXPECT_EQ(model::ParameterCount(model), c.parameters);
    EXPECT_EQ(model::MacsPerSample(model, run::Task::kTrain), c.macs);
  }
}

TEST(WorkloadsTest, CountsEachNetworkOfTheGan) {
  const model::Model gan = Workload("gan");
  std::map<std::string, std::pair<int64_t, int64_t>> counts;
  for (const model::LayerRow& row : model::LayerRows(gan)) {
    counts[row.network].first += row.parameters;
    counts[row.network].second += row.macs;
  }
  EXPECT_THAT(counts, ElementsAre(Pair("discriminator", Pair(267'009, 266'496)),
                                  Pair("generator", Pair(283'920, 282'624))));
  EXPECT_EQ(model::MacsPerSample(gan, run::Task::kInfer), 282'624);
  EXPECT_FALSE(model::HasAccuracy(gan));
}

TEST(WorkloadsTest, CountsTheScratchCnnUpToItsLastPool) {
  const model::Model model = Workload("cnn-scratch");
  const model::LayerRow head = model::LayerRows(model).back();
  EXPECT_EQ(model::ParameterCount(model) - head.parameters, 6'032);
  EXPECT_EQ(model::MacsPerSample(model, run::Task::kInfer) - head.macs, 462'816);
}

TEST(WorkloadsTest, EachSurvivesJsonAndItsRowsAddUp) {
  for (const std::string& name : BundledNames()) {
    SCOPED_TRACE(name);
    const model::Model model = Workload(name);
    EXPECT_FALSE(model.summary.empty());
    const std::string json = model::ToJson(model);
    EXPECT_EQ(model::ToJson(model::FromJson(json)), json);
    const std::string canonical = model::CanonicalJson(model);
    EXPECT_EQ(model::CanonicalJson(model::FromJson(canonical)), canonical);

    int64_t parameters = 0;
    std::set<std::string> names;
    for (const model::LayerRow& row : model::LayerRows(model)) {
      parameters += row.parameters;
      EXPECT_TRUE(names.insert(row.name).second) << row.name;
    }
    EXPECT_EQ(parameters, model::ParameterCount(model));
    // What `trainbench show` offers as defaults must be what a run gets.
    EXPECT_EQ(model::ToJson(Workload(name, Parameters(Bundled(name)))), json);
  }
}

TEST(WorkloadsTest, EveryImageWorkloadFollowsTheImageSizeAndTheData) {
  for (const std::string& name : BundledNames()) {
    SCOPED_TRACE(name);
    if (Workload(name).data.kind != model::DataKind::kImages) {
      EXPECT_THAT(Refusal([&] { WantedImage(Workload(name)); }), HasSubstr("only on synthetic"));
      continue;
    }
    const ImageShape image = WantedImage(Workload(name, {{"image", "208"}}));
    EXPECT_THAT(image, FieldsAre(testing::AnyOf(1, 3), 208, 208));
    const model::Model model =
        Workload(name, {{"image", "208"}}, DataFacts{"photos", {image.channels, 208, 208}, 7});
    if (model::HasAccuracy(model)) {
      EXPECT_THAT(model.networks[0].operators.back().shape, ElementsAre(7));
    }
  }
}

TEST(WorkloadsTest, TheLargestOfEachParaDnnFamilyLowers) {
  EXPECT_GT(model::ParameterCount(Workload(
                "paradnn-fc",
                {{"layers", "128"}, {"nodes", "8192"}, {"input", "8000"}, {"output", "1000"}})),
            8'000'000'000);
  EXPECT_NO_THROW(
      Workload("paradnn-cnn",
               {{"block", "bottleneck"}, {"blocks", "8"}, {"filters", "64"}, {"image", "300"}}));
  EXPECT_NO_THROW(Workload(
      "paradnn-rnn", {{"cell", "LSTM"}, {"layers", "13"}, {"embed", "900"}, {"length", "90"}}));
  EXPECT_NO_THROW(Workload("paradnn-cnn", {{"image", "193"}}));
}

TEST(WorkloadsTest, RefusesWrongSettingsAndData) {
  const DataFacts digits{"digits", {1, 28, 28}, 10};
  const struct {
    const char* name;
    Settings settings;
    std::optional<DataFacts> data;
    const char* want;
  } cases[] = {
      {"resnet-18", {}, {}, "unknown workload 'resnet-18'; did you mean 'resnet18'?"},
      {"resnet18", {{"stme", "cifar"}}, {}, "unknown setting 'stme'; did you mean 'stem'?"},
      {"resnet18", {{"stem", "cifra"}}, {}, "unknown stem 'cifra'; did you mean 'cifar'?"},
      {"resnet18", {{"image", "0"}}, {}, "--set image takes a whole number from 1"},
      {"resnet18", {{"image", "9999999"}}, {}, "more than 2^31 values"},
      {"fnn", {{"image", "32"}}, {}, "unknown setting 'image'"},
      {"fnn", {{"lr", "nan"}}, {}, "--set lr takes a number above 0, not 'nan'"},
      {"rnn", {{"momentum", "0.9"}}, {}, "Adam has no momentum"},
      {"paradnn-fc", {{"classes", "5"}}, {}, "unknown setting 'classes'"},
      {"paradnn-fc", {{"nodes", "many"}}, {}, "--set nodes takes a number, not 'many'"},
      {"paradnn-fc", {{"nodes", "1.5"}}, {}, "not '1.5' ($nodes)"},
      {"paradnn-cnn", {{"image", "192"}}, {}, "avg_pool1 needs an image of at least 7x7"},
      {"fnn", {}, digits, "fnn does not read images, so it cannot train on digits"},
      {"cnn-cifar", {}, digits, "images of [3, 32, 32], but digits was prepared as [1, 28, 28]"},
      {"rnn", {{"classes", "5"}}, digits, "digits has 10 classes, not 5"},
      {"rnn", {}, DataFacts{"faces", {1, 28, 28}, 1}, "faces has fewer than two classes"},
      {"gan", {}, DataFacts{"faces", {1, 28, 28}, 1}, "accepted"},
  };
  for (const auto& c : cases) {
    EXPECT_THAT(Refusal([&] { Workload(c.name, c.settings, c.data); }), HasSubstr(c.want));
  }
}

TEST(WorkloadsTest, AnotherOptimizerKeepsOnlyTheLearningRate) {
  EXPECT_THAT(Workload("paradnn-fc").optimizer,
              FieldsAre(model::Algorithm::kRmsProp, 0.1, 0.9, 0.9, 0.999, 0.9, 1.0, 0, 0));
  EXPECT_THAT(Workload("paradnn-fc", {{"optimizer", "adam"}}).optimizer,
              FieldsAre(model::Algorithm::kAdam, 0.1, 0, 0.9, 0.999, 0.99, 1e-8, 0, 0));
}

// Stored results are compared by these. If one changes, new runs no longer match old ones.
TEST(WorkHashTest, StaysTheSameFromReleaseToRelease) {
  const model::Model tiny =
      Lower({"tiny",
             "{input: 4, layers: [{dense: {units: 10, bias: no}}], optimizer: {sgd: 1}, batch: 2}"},
            {});
  EXPECT_EQ(model::CanonicalJson(tiny),
            R"({"data":{"classes":10,"kind":"normal_values","shape":[4],"test_samples":1024,)"
            R"("train_samples":8192},"networks":[{"operators":[{"shape":[4],"type":"input"},)"
            R"({"bias":false,"inputs":[0],"parameters":[0],"shape":[10],"type":"dense",)"
            R"("units":10}],"parameters":[{"distribution":"uniform","scale":0.5,)"
            R"("shape":[10,4]}]}],"optimizer":{"learning_rate":1.0}})");
  const std::pair<const char*, const char*> hashes[] = {
      {"cnn-mnist", "f8cdf1f78a2a1e1f"}, {"densenet121", "25b6fcdba622d160"},
      {"fnn", "e97e417f5bb582a1"},       {"gan", "e250887e79e657a2"},
      {"rnn", "83a4e9bbff39cd10"},       {"transformer", "f201c10288fd1f59"}};
  for (const auto& [name, hash] : hashes) {
    EXPECT_EQ(WorkHash(Workload(name), "synthetic", "train"), hash) << name;
  }
}

TEST(WorkHashTest, ChangesWithTheWorkAndWithNothingElse) {
  const auto hash = [](const model::Model& model) { return WorkHash(model, "abc", "train"); };
  const model::Model base = Workload("cnn-mnist");
  const std::set<std::string> different = {hash(base),
                                           WorkHash(base, "abd", "train"),
                                           WorkHash(base, "abc", "infer"),
                                           hash(Workload("cnn-mnist", {{"lr", "0.002"}})),
                                           hash(Workload("cnn-mnist", {{"optimizer", "sgd"}})),
                                           hash(Workload("cnn-mnist", {{"classes", "11"}})),
                                           hash(Workload("cnn-mnist", {{"image", "29"}}))};
  EXPECT_EQ(different.size(), 7);

  EXPECT_EQ(hash(base), hash(Lower({"mine.yaml", R"(
input: {image: [1, 28, 28], mean: 0.5, samples: 100}
layers: [{conv: {filters: 16, pad: 1, stride: 1}}, relu, max_pool, {conv: {filters: 32, pad: 1}},
         relu, max_pool, {reshape: -1}, {dense: 128}, relu, {dropout: 0}, {dense: 10}]
optimizer: {adam: {lr: 1e-3, beta1: 0.9}}
batch: 7)"},
                                   {})));
}

TEST(ModelTest, RefusesJsonThatIsNoModel) {
  for (const char* json : {"", "[]", R"({"networks":[{"operators":[{"type":"nonsense"}]}]})",
                           R"({"networks":[{"operators":[{"type":"add","inputs":[0]}]}]})",
                           R"({"networks":[{"operators":[{"type":"input","parameters":[0]}]}]})"}) {
    EXPECT_THROW(model::FromJson(json), Error) << json;
  }
}

TEST(ModelTest, InitialValuesDependOnTheSeedAndTheParameter) {
  const model::Model gan = Workload("gan");
  const auto draw = [&](size_t network, size_t parameter, uint64_t seed) {
    std::vector<float> values(model::Elements(gan.networks[network].parameters[parameter].shape));
    model::FillInitialValues(gan, network, parameter, seed, values);
    return values;
  };
  const std::vector<float> square = draw(0, 2, 1);  // 256 x 256, so within ±1/16.
  EXPECT_NEAR(std::ranges::max(square), 0.0625, 1e-4);
  EXPECT_NEAR(std::ranges::min(square), -0.0625, 1e-4);
  EXPECT_TRUE(square == draw(0, 2, 1));
  EXPECT_FALSE(square == draw(0, 2, 2));
  EXPECT_FALSE(square == draw(1, 2, 1));
}

TEST(ModelTest, SinusoidsAlternateSineAndCosine) {
  const std::vector<double> want = {0, 1, 0, 1, sin(1), cos(1), sin(0.01), cos(0.01)};
  EXPECT_THAT(model::SinusoidTable(2, 4), Pointwise(DoubleNear(1e-12), want));
}

TEST(ModelTest, MemoryGrowsWithTheBatchAndSaturates) {
  const model::Model vgg = Workload("vgg16");
  const uint64_t weights = 4 * model::ParameterCount(vgg);
  EXPECT_GT(EstimateMemory(vgg, 1, {.task = run::Task::kTrain}).peak, 3 * weights);
  EXPECT_GT(EstimateMemory(vgg, 64, {.task = run::Task::kTrain}).peak,
            2 * EstimateMemory(vgg, 1, {.task = run::Task::kTrain}).peak);
  EXPECT_LT(EstimateMemory(vgg, 64, {.task = run::Task::kInfer}).peak,
            EstimateMemory(vgg, 64, {.task = run::Task::kTrain}).peak);
  EXPECT_EQ(EstimateMemory(vgg, INT64_MAX, {.task = run::Task::kTrain}).peak, uint64_t{1} << 63);
}

TEST(ModelTest, RowsDescribeLayersInWords) {
  EXPECT_THAT(model::LayerRows(Workload("cnn-mnist"))[1],
              FieldsAre("model", "conv1", "conv 3x3, pad 1, 16 filters", ElementsAre(16, 28, 28),
                        160, 112'896));
  EXPECT_EQ(model::LayerRows(Workload("transformer")).back().type,
            "dense, 32768 units, no bias, tied to embedding1.weight");
}

}  // namespace
}  // namespace trainbench::catalog
