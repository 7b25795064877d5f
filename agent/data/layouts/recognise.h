#pragma once

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

// The files are of no layout that is known, as opposed to a damaged one.
class NoDataSet : public InputError {
 public:
  using InputError::InputError;
};

// Returns the files that a user means by `path`. Throws InputError.
Listing ListSource(const fs::path& path, const fs::path& excluded, Progress& progress);

// Returns the table of labels for the source at `path`, if it lies outside; otherwise empty.
fs::path OutsideTable(const fs::path& path, const LayoutSpec& spec);

// Finds the one data set in `folder`, below it or in its archives, by content. If it unpacks
// archives, it replaces `folder` with their content. Both `folder` and the context's Scratch must
// outlive the result. Throws InputError.
Dataset OpenDataset(Folder& folder, Context context);

}  // namespace trainbench::data
