#include "coordinator/scheduler/option_table.h"

#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <set>

namespace trainbench::scheduler {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::TextFormat;
using enum Form;
using enum Work;

std::vector<RunOption> MakeTable() {
  const EnumSet<Work> kNoScripts = {kModel,    kCollective, kMatmul, kMemory,
                                    kTransfer, kMemtest,    kStorage};
  // clang-format off
  return {
    {.name = "set", .type = "KEY=VALUE",
     .help = "Set a parameter of the workloads that have it; may be repeated. See `trainbench show`",
     .form = kParameters, .sweep_field = "settings",
     .column = {"settings", Axis::kParameters, "set", "with {}"}, .manual = "workloads.md"},
    {.name = "data", .type = "NAME|PATH", .help = "Use this data set, folder or file",
     .default_value = "synthetic", .form = kData, .sweep_field = "data",
     .spec_field = "model.data.source", .works = {kModel},
     .column = {"data", Axis::kData, "data", "on {} data"}, .manual = "data.md"},
    {.name = "layout", .type = "SPEC",
     .help = "How to read ambiguous data: classes, parts or table=FILE,label=COLUMN", .form = kText,
     .sweep_field = "layout", .spec_field = "model.data.layout", .works = {kModel}, .manual = "data.md"},
    {.name = "limit", .type = "N", .help = "Keep a seeded subset of N samples", .form = kCount,
     .sweep_field = "limits", .spec_field = "model.data.limit", .works = {kModel},
     .column = {"data_limit", Axis::kLimit, "limit", "(a subset of {})"}, .manual = "data.md"},
    {.name = "skip-bad", .help = "Leave out images that cannot be read or have no label", .form = kFlag,
     .sweep_field = "skip_bad", .spec_field = "model.data.skip_bad", .works = {kModel},
     .manual = "data.md"},
    {.name = "mirror", .type = "URL", .help = "Download named data sets from here", .form = kText,
     .sweep_field = "mirror", .spec_field = "model.data.mirror", .works = {kModel}, .manual = "data.md"},
    {.name = "task", .type = "train|infer", .help = "Measure training, or inference with its latencies",
     .default_value = Name(run::Task::kTrain), .form = kChoice, .choices = AllNames<run::Task>(),
     .sweep_field = "tasks", .spec_field = "model.task", .works = {kModel},
     .column = {"task", Axis::kTask, "task", "task {}"}},
    {.name = "tuning", .type = "tuned|stock",
     .help = "Stock is training as people write it; tuned is the same mathematics made fast",
     .default_value = Name(run::Tuning::kTuned), .form = kChoice, .choices = AllNames<run::Tuning>(),
     .sweep_field = "tunings", .spec_field = "tuning", .works = {kModel},
     .column = {"tuning", Axis::kTuning, "tuning"}, .manual = "measuring.md"},
    {.name = "engine", .type = "NAME", .help = "What runs the model",
     .default_value = Name(run::Engine::kLibTorch), .form = kChoice, .choices = AllNames<run::Engine>(),
     .sweep_field = "engines", .spec_field = "engine", .works = kNoScripts,
     .column = {"engine", Axis::kEngine, "engine"}, .manual = "frameworks.md"},
    {.name = "python", .type = "PATH", .help = "The interpreter or environment for a script or a framework",
     .default_value = "the agent's", .form = kText, .sweep_field = "python", .spec_field = "python",
     .works = {kModel, kScript}},
    {.name = "precision", .type = "NAME", .help = "The floating-point type",
     .default_value = Name(run::Precision::kFp32), .form = kChoice,
     .choices = AllNames<run::Precision>(), .sweep_field = "precisions", .spec_field = "precision",
     .works = {kModel, kScript, kMatmul}, .placeholder = Placeholder::kRequired,
     .column = {"requested_precision", Axis::kPrecision, "asked for", "asked for {}"}},
    {.name = "no-graph", .help = "Do not capture tuned CUDA steps as a graph", .form = kFlag,
     .sweep_field = "no_graph", .spec_field = "no_graph", .works = kNoScripts,
     .column = {"no_graph", Axis::kOther, "no graph", "no graph", "0"}, .manual = "several-ranks.md"},
    {.name = "device", .type = "cpu|cuda|tpu", .help = "Use only this kind of device, instead of every kind",
     .form = kChoice, .choices = AllNames<run::Device>(), .sweep_field = "devices", .spec_field = "device",
     .column = {"device", Axis::kDevice, "device"}},
    {.name = "on", .type = "SELECTOR",
     .help = "Choose agents: each, node=A (or A+B), partition=P, gpu=MODEL, tag=T or hardware=KIND",
     .default_value = "one agent of each hardware kind", .form = kSelector, .sweep_field = "on"},
    {.name = "threads", .type = "N|all", .help = "Threads of each rank, with a physical core for each",
     .default_value = "all", .form = kCount, .choices = {"all"}, .most = 4096, .sweep_field = "threads",
     .spec_field = "threads", .column = {"threads", Axis::kThreads, "threads", "threads {}"},
     .manual = "measuring.md#cores"},
    {.name = "smt", .type = "off|on", .help = "With on, --threads counts hardware threads",
     .default_value = "off", .form = kSwitch, .choices = {"off", "on"}, .sweep_field = "smt",
     .spec_field = "smt", .column = {"smt", Axis::kSmt, "smt", "counted as {}", "cores"}},
    {.name = "nodes", .type = "N", .help = "How many agents train together", .default_value = "1",
     .form = kCount, .most = 4096, .sweep_field = "nodes", .spec_field = "nodes",
     .column = {"node_count", Axis::kNodes, "nodes", "{} nodes", "1"}, .manual = "several-ranks.md"},
    {.name = "ranks-per-node", .type = "N|all", .help = "Processes on each node; all is one for each GPU",
     .default_value = "1", .form = kCount, .choices = {"all"}, .most = 256,
     .sweep_field = "ranks_per_node", .spec_field = "ranks_per_node",
     .column = {"ranks", Axis::kRanks, "ranks", "{} ranks", "1"}, .manual = "several-ranks.md"},
    {.name = "batch", .type = "N|max", .help = "Samples in one step of each rank; max is the most that fit",
     .default_value = "the workload's", .form = kBatch, .choices = {"max"}, .sweep_field = "batches",
     .works = {kModel, kScript}, .placeholder = Placeholder::kRequired, .replaces = {"global-batch"},
     .column = {"global_batch", Axis::kBatch, "global batch", "global batch {}"}},
    {.name = "global-batch", .type = "N", .help = "Samples in one step of all ranks together, instead of --batch",
     .form = kBatch, .sweep_field = "batches", .replaces = {"batch"}},
    {.name = "accumulate", .type = "N",
     .help = "Add up the gradients of N micro-batches in each step; --batch is then one micro-batch",
     .default_value = "1", .form = kCount, .most = 65536, .sweep_field = "accumulates",
     .spec_field = "model.accumulate", .works = {kModel},
     .column = {"accumulate", Axis::kAccumulate, "accumulate", "accumulating {}", "1"},
     .manual = "language-models.md"},
    {.name = "recompute", .type = "off|on",
     .help = "Activation checkpointing: compute each block again in the backward pass. Alone it means on",
     .default_value = "off", .form = kSwitch, .choices = {"off", "on"}, .sweep_field = "recomputes",
     .spec_field = "model.recompute", .works = {kModel},
     .column = {"recompute", Axis::kRecompute, "recompute", "recomputing", "0"},
     .manual = "language-models.md"},
    {.name = "shard", .type = "LAYOUT",
     .help = "Divide the model's state among the ranks, with FSDP2 in --engine pytorch",
     .default_value = Name(run::Shard::kNone), .form = kChoice, .choices = AllNames<run::Shard>(),
     .sweep_field = "shards", .spec_field = "model.shard", .works = {kModel},
     .column = {"shard", Axis::kShard, "shard", "shard {}", Name(run::Shard::kNone)},
     .manual = "sharding.md"},
    {.name = "tensor-parallel", .type = "N",
     .help = "Split attention and MLPs among N ranks that read the same samples, in --engine pytorch",
     .default_value = "1", .form = kCount, .most = 4096, .sweep_field = "tensor_parallels",
     .spec_field = "model.tensor_parallel", .works = {kModel},
     .column = {"tensor_parallel", Axis::kTensorParallel, "tensor parallel", "tensor parallel {}", "1"},
     .manual = "sharding.md"},
    {.name = "seconds", .type = "TIME", .help = "Measure for this time, such as 10 or 2m",
     .default_value = "3, or until the rate is steady",
     .form = kLength, .sweep_field = "lengths", .replaces = {"steps", "epochs", "until-accuracy"},
     .column = {"length", Axis::kLength, "length"}},
    {.name = "steps", .type = "N", .help = "Measure N steps instead of a time", .form = kLength,
     .sweep_field = "lengths", .replaces = {"seconds", "epochs", "until-accuracy"}},
    {.name = "epochs", .type = "N", .help = "Measure N epochs instead of a time", .form = kLength,
     .sweep_field = "lengths", .replaces = {"seconds", "steps"}},
    {.name = "until-accuracy", .type = "A",
     .help = "Train until this test accuracy, such as 88%, for at most --epochs or else 50 epochs",
     .form = kLength, .sweep_field = "lengths", .replaces = {"seconds", "steps"}},
    {.name = "seed", .type = "N", .help = "The seed of the weights, the data's order and synthetic data",
     .default_value = "0", .form = kCount, .least = 0, .sweep_field = "seeds", .spec_field = "seed",
     .placeholder = Placeholder::kOptional, .column = {"seed", Axis::kSeed, "seed", "seed {}", "0"}},
    {.name = "count-samples", .type = "HOW",
     .help = "What a script's samples are: dim0, dim1, ... of the model's input, loader, or N for each step of a rank",
     .default_value = "detected", .form = kText, .choices = {"dim0", "dim1", "loader"},
     .sweep_field = "count_samples", .spec_field = "script.count_samples", .works = {kScript},
     .manual = "your-own-script.md"},
    {.name = "trace", .type = "FILE", .help = "Save a profile of a PyTorch script's steps as JSON, for Perfetto",
     .form = kText, .sweep_field = "trace", .spec_field = "script.trace", .works = {kScript}, .once = true,
     .manual = "your-own-script.md"},
    {.name = "sample", .type = "N|all", .help = "Run only a seeded sample of the grid of --set values and batches",
     .default_value = "all", .choices = {"all"}},
    {.name = "repeat", .type = "N|auto", .help = "Runs of each case; auto goes on until intervals are within 2 %",
     .default_value = "3", .choices = {"auto"}, .campaign_wide = true, .manual = "measuring.md#statistics"},
    {.name = "quick", .help = "Run the small, offline form of a study", .campaign_wide = true,
     .manual = "studies/README.md"},
    {.name = "name", .type = "NAME", .help = "Give the campaign a name", .campaign_wide = true},
    {.name = "wait", .help = "Wait for agents that can run a case, instead of failing it", .campaign_wide = true},
  };
  // clang-format on
}

const FieldDescriptor* FirstField(const Message& message, std::string_view path) {
  const auto* field = message.GetDescriptor()->FindFieldByName(path.substr(0, path.find('.')));
  if (field == nullptr) throw std::logic_error(Concat("there is no field ", path));
  return field;
}

}  // namespace

const std::vector<RunOption>& RunOptions() {
  static const std::vector<RunOption> kOptions = MakeTable();
  return kOptions;
}

const RunOption* FindOption(std::string_view name) {
  const auto found = std::ranges::find(RunOptions(), name, &RunOption::name);
  return found == RunOptions().end() ? nullptr : &*found;
}

std::vector<const RunOption*> SweepOptions(const Words& first) {
  std::vector<const RunOption*> options;
  std::set<std::string_view> fields;
  const auto add = [&](const RunOption& option) {
    if (option.form != kCampaign && fields.insert(option.sweep_field).second)
      options.push_back(&option);
  };
  for (const std::string& name : first) add(*FindOption(name));
  std::ranges::for_each(RunOptions(), add);
  return options;
}

const std::vector<SettingColumn>& SettingColumns() {
  static const std::vector<SettingColumn> kColumns = [] {
    std::vector<SettingColumn> columns = {{"workload", Axis::kWorkload, "workload"}};
    for (const RunOption& option : RunOptions()) {
      if (option.column.name != nullptr) columns.push_back(option.column);
    }
    return columns;
  }();
  return kColumns;
}

void ClearField(Message& message, std::string_view name) {
  message.GetReflection()->ClearField(&message, FirstField(message, name));
}

int FieldSize(const Message& message, std::string_view path) {
  const FieldDescriptor* field = FirstField(message, path);
  const auto& fields = *message.GetReflection();
  return field->is_repeated() ? fields.FieldSize(message, field) : fields.HasField(message, field);
}

Words FieldValues(const Message& message, std::string_view path) {
  const FieldDescriptor* field = FirstField(message, path);
  const auto& fields = *message.GetReflection();
  if (const size_t dot = path.find('.'); dot != std::string_view::npos)
    return FieldValues(fields.GetMessage(message, field), path.substr(dot + 1));
  Words values(FieldSize(message, path));
  for (int i = 0; i < std::ssize(values); ++i) {
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_STRING) {
      TextFormat::PrintFieldValueToString(message, field, field->is_repeated() ? i : -1,
                                          &values[i]);
    } else {  // The text format would quote it.
      values[i] = field->is_repeated() ? fields.GetRepeatedString(message, field, i)
                                       : fields.GetString(message, field);
    }
  }
  return values;
}

void AddFieldValue(Message& message, std::string_view path, const std::string& value) {
  const FieldDescriptor* field = FirstField(message, path);
  const auto& fields = *message.GetReflection();
  if (const size_t dot = path.find('.'); dot != std::string_view::npos) {
    AddFieldValue(*fields.MutableMessage(&message, field), path.substr(dot + 1), value);
  } else if (field->cpp_type() != FieldDescriptor::CPPTYPE_STRING) {
    if (!TextFormat::ParseFieldValueFromString(value, field, &message))
      throw std::logic_error(Concat(path, " cannot hold ", value));
  } else if (field->is_repeated()) {
    fields.AddString(&message, field, value);
  } else {
    fields.SetString(&message, field, value);
  }
}

}  // namespace trainbench::scheduler
