#include "agent/daemon/resolve.h"

#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/catalog/catalog.h"

namespace trainbench::agent {
namespace {

model::Model Lower(const v1::RunSpec& run, const std::optional<catalog::DataFacts>& facts) {
  return catalog::Lower({run.workload(), run.model().description()},
                        {run.settings().begin(), run.settings().end()}, facts);
}

void ResolveModel(const std::optional<v1::PreparedData>& data, Resolved& resolved) {
  const v1::ModelWork& work = resolved.spec.run().model();
  v1::Prepared& prepared = resolved.prepared;
  std::optional<catalog::DataFacts> facts;
  if (data) {
    facts = {work.data().source(), {data->shape().begin(), data->shape().end()}, data->classes()};
    if (data->features() > 0) facts->sample = {data->features()};
    *resolved.spec.mutable_data() = *data;
    *prepared.mutable_warnings() = data->warnings();
  }
  const model::Model model = Lower(resolved.spec.run(), facts);
  resolved.spec.set_model(model::ToJson(model));
  prepared.set_data_fingerprint(data ? data->fingerprint() : "synthetic");
  prepared.set_work_hash(catalog::WorkHash(model, prepared.data_fingerprint(), work.task()));
  prepared.set_param_count(model::ParameterCount(model));
  if (resolved.spec.run().engine() != "slide") {  // It does a small part of the model's arithmetic.
    prepared.set_flops_per_sample((work.task() == "train" ? 6 : 2) *
                                  model::MacsPerSample(model, work.task()));
  }
  resolved.spec.mutable_run()->mutable_model()->clear_description();
}

std::string ScriptHash(const v1::ScriptWork& script) {
  Sha256 hash;
  hash.Add("script, version 1\n").Add(script.content_hash());
  for (const std::string& argument : script.arguments()) {
    hash.Add(Concat('\n', argument.size(), ':', argument));
  }
  return hash.Hex();
}

std::string CeilingHash(const v1::CeilingWork& ceiling) {
  return Sha256().Add(Concat(R"({"ceiling":")", ceiling.kind(), R"(","version":1})")).Hex();
}

std::string CollectiveHash(const v1::CollectiveWork& work) {
  return Sha256()
      .Add(Concat(R"({"bytes":[)", Join(work.message_bytes(), ","), R"(],"collective":")",
                  work.operation(), R"(","version":1})"))
      .Hex();
}

}  // namespace

std::optional<Command> DataCommand(const v1::RunSpec& run, const std::filesystem::path& cache) {
  const v1::DataRequest& data = run.model().data();
  if (!run.has_model() || data.source() == "synthetic") return std::nullopt;

  Command command{
      {SiblingProgram("trainbench-data"), "prepare", data.source(), "--events", "--cache", cache}};
  std::vector<std::string>& arguments = command.arguments;
  if (const model::Model model = Lower(run, std::nullopt);
      model.data.kind != model::DataKind::kSparse) {
    const catalog::ImageShape shape = catalog::WantedImage(model);
    arguments.insert(arguments.end(),
                     {Concat("--channels=", shape.channels), Concat("--height=", shape.height),
                      Concat("--width=", shape.width)});
  }
  if (data.limit() != 0) {
    arguments.push_back(Concat("--limit=", data.limit()));
    arguments.push_back(Concat("--seed=", run.seed()));
  }
  if (data.skip_bad()) arguments.emplace_back("--skip-bad");
  if (!data.layout().empty()) arguments.push_back("--layout=" + data.layout());
  // It may hold a password, and anyone can read arguments.
  if (!data.mirror().empty()) command.environment["TRAINBENCH_MIRROR"] = data.mirror();
  return command;
}

Resolved Resolve(const v1::RunSpec& run, const std::optional<v1::PreparedData>& data) {
  Resolved resolved;
  *resolved.spec.mutable_run() = run;
  if (run.has_model()) {
    ResolveModel(data, resolved);
  } else if (run.has_script()) {
    resolved.prepared.set_work_hash(ScriptHash(run.script()));
  } else if (run.has_ceiling()) {
    resolved.prepared.set_work_hash(CeilingHash(run.ceiling()));
    if (run.ceiling().kind() == "matmul") resolved.prepared.set_flops_per_sample(1'000'000);
  } else {
    resolved.prepared.set_work_hash(CollectiveHash(run.collective()));
  }
  resolved.spec.set_work_hash(resolved.prepared.work_hash());
  return resolved;
}

}  // namespace trainbench::agent
