#pragma once

#include "common/base/text.h"

namespace trainbench::cli {

// Throws InputError with the right command if `run` or `submit` is given the whole command that
// starts a script, such as `python train.py`. `words` are all of the program's arguments, since the
// parser would stop at the first option that is not ours.
void RefusePastedCommand(const Words& words);

}  // namespace trainbench::cli
