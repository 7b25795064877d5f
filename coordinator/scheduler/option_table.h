// The options of `run`, which are also the keys of a campaign file. Parsing, help, completion,
// crossing, --like, the printed command, the manual's table and the grouping of cases all loop over
// this one table.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "common/base/text.h"
#include "common/run/vocabulary.h"
#include "coordinator/scheduler/setting_columns.h"

namespace google::protobuf {
class Message;
}

namespace trainbench::scheduler {

// How an option's values are written and stored.
enum class Form : uint8_t {
  kFlag,
  kText,    // One value, which may contain commas.
  kChoice,  // A list of `choices`.
  kCount,   // A list of whole numbers. If `choices` has a word, that is stored as 0.
  kSwitch,  // A list of "off" and "on".
  kData,    // A list of names and paths.
  // These have their own code.
  kParameters,
  kSelector,
  kLength,
  kBatch,
  // It is no part of a sweep.
  kCampaign,
};

using run::Work;

// Whether a script gets the option only through a placeholder, and whether that needs a value.
enum class Placeholder : uint8_t { kNone, kOptional, kRequired };

struct RunOption {
  const char* name = nullptr;  // Without the dashes.
  const char* type = nullptr;  // What stands for the value in the help; null for a flag.
  const char* help = nullptr;
  // A kChoice or kData stores it in the spec. For the others it only informs the reader.
  const char* default_value = "";
  Form form = Form::kCampaign;
  Words choices;
  uint32_t least = 1;
  uint32_t most = UINT32_MAX;
  // The names of its fields in v1::Sweep and v1::RunSpec, with dots for nested ones.
  const char* sweep_field = "";
  const char* spec_field = "";
  EnumSet<Work> works = {Work::kModel,  Work::kScript,   Work::kCollective, Work::kMatmul,
                         Work::kMemory, Work::kTransfer, Work::kMemtest,    Work::kStorage};
  Placeholder placeholder = Placeholder::kNone;
  // Giving this option takes these back, as --steps does the --epochs of a campaign file.
  Words replaces;
  // It holds for the whole campaign, so an entry of `cases:` cannot set it.
  bool campaign_wide = false;
  // It asks for a by-product, so --like and the printed command leave it out.
  bool once = false;
  // Options that keep cases apart have one.
  SettingColumn column;
  const char* manual = "";  // The page of docs/ that says more.

  bool OnlyForScripts() const { return !works.Contains(Work::kModel); }
  bool IsList() const { return form != Form::kFlag && form != Form::kText; }
};

const std::vector<RunOption>& RunOptions();
// Returns null for an unknown name.
const RunOption* FindOption(std::string_view name);

// Returns the options that are part of a sweep: first the named ones in that order, then the rest.
// Of options that share a field, such as --steps and --epochs, only the first is listed.
std::vector<const RunOption*> SweepOptions(const Words& first = {});

// These read and write a field of strings, booleans or unsigned numbers as text. Booleans are
// "true" and "false". A single field has no value while it has protobuf's default.
Words FieldValues(const google::protobuf::Message& message, std::string_view path);
void AddFieldValue(google::protobuf::Message& message, std::string_view path,
                   const std::string& value);

void ClearField(google::protobuf::Message& message, std::string_view name);
// Returns how many values a field of any type has.
int FieldSize(const google::protobuf::Message& message, std::string_view path);

}  // namespace trainbench::scheduler
