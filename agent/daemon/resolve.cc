#include "agent/daemon/resolve.h"

#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/catalog/catalog.h"
#include "common/protocol/run_spec.h"

namespace trainbench::agent {
namespace {

void ResolveModel(const std::optional<v1::PreparedData>& data, Resolved& resolved) {
  const v1::RunSpec& run = resolved.spec.run();
  const v1::ModelWork& work = run.model();
  v1::Prepared& prepared = resolved.prepared;
  std::optional<catalog::DataFacts> facts;
  if (data) {
    facts = {work.data().source(),
             {data->shape().begin(), data->shape().end()},
             data->classes(),
             data->tokens()};
    if (data->features() > 0) facts->sample = {data->features()};
    *resolved.spec.mutable_data() = *data;
    *prepared.mutable_warnings() = data->warnings();
  }
  const model::Model model = catalog::Lower({run.workload(), work.description()},
                                            {run.settings().begin(), run.settings().end()}, facts);
  resolved.spec.set_model(model::ToJson(model));
  prepared.set_data_fingerprint(data ? data->fingerprint() : "synthetic");
  prepared.set_work_hash(catalog::WorkHash(model, prepared.data_fingerprint(), work.task()));
  prepared.set_param_count(model::ParameterCount(model));
  if (EngineTraitsOf(run).counts_flops) {
    const run::Task task = FromName<run::Task>(work.task()).value();
    const int flops_per_mac = task == run::Task::kTrain ? 6 : 2;
    prepared.set_flops_per_sample(flops_per_mac * model::MacsPerSample(model, task));
    prepared.set_unmasked_flops_per_sample(flops_per_mac *
                                           model::UnmaskedMacsPerSample(model, task));
  }
  if (model::IsTokens(model.data.kind))
    resolved.tokens_per_sample = model::Elements(model.data.shape);
  resolved.spec.mutable_run()->mutable_model()->clear_description();
}

std::string ScriptHash(const v1::ScriptWork& script) {
  Sha256 hash;
  hash.Add("script, version 1\n").Add(script.content_hash());
  for (const std::string& argument : script.arguments()) {
    hash.Add(Concat('\n', argument.size(), ':', argument));
  }
  if (!script.module().empty()) hash.Add("\nmodule " + script.module());
  if (!script.count_samples().empty()) hash.Add("\ncount " + script.count_samples());
  return hash.Hex();
}

// A folder is where storage's work is done, as hardware is, so folders are ranked together.
std::string CeilingHash(const v1::CeilingWork& ceiling) {
  const std::string size = ceiling.bytes() > 0 ? Concat(R"("bytes":)", ceiling.bytes(), ',') : "";
  return Sha256()
      .Add(Concat('{', size, R"("ceiling":")", ceiling.kind(), R"(","version":1})"))
      .Hex();
}

std::string CollectiveHash(const v1::CollectiveWork& work) {
  return Sha256()
      .Add(Concat(R"({"bytes":[)", Join(work.message_bytes(), ","), R"(],"collective":")",
                  work.operation(), R"(","version":1})"))
      .Hex();
}

}  // namespace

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
