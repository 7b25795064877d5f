#pragma once

#include "agent/data/layouts/layout.h"
#include "agent/data/prepared.h"

namespace trainbench::data {

// Reads a data set that has sparse files, and writes its splits into `folder` unless that is empty.
// Rows are shuffled, since published files are sorted by label. It adds the rows that it leaves out
// to those of `dataset`. Throws InputError.
Prepared DecodeSparse(Dataset& dataset, const Recipe& recipe, const fs::path& folder,
                      Progress& progress);

}  // namespace trainbench::data
