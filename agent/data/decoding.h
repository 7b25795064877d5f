#pragma once

#include "agent/data/files/file.h"
#include "agent/data/prepared.h"
#include "agent/data/progress.h"
#include "agent/data/selection.h"

namespace trainbench::data {

struct DecodingOptions {
  Recipe recipe;
  int threads = 1;
  // The splits' files go here. If it is empty, nothing is written.
  fs::path folder;
};

// Throws Error unless `folder` has room to decode the samples into this shape.
void RequireRoom(const Selection& selection, const Shape& shape, const fs::path& folder);

// Decodes and converts the samples in parallel, holding one image per thread in memory.
//
// Samples are stored in an order that depends on their pixels alone, and looks shuffled. So equal
// images and labels give equal files and one fingerprint, whatever their layout, names and order.
// Throws InputError for an image that cannot be read, unless the recipe skips those.
Prepared Decode(const Selection& selection, const DecodingOptions& options, Progress& progress);

// Reads a data set that has sparse files, and writes its splits into `folder` unless that is empty.
// Rows are shuffled, since published files are sorted by label. It adds the rows that it leaves out
// to those of `dataset`. Throws InputError.
Prepared DecodeSparse(Dataset& dataset, const Recipe& recipe, const fs::path& folder,
                      Progress& progress);

}  // namespace trainbench::data
