#pragma once

#include "coordinator/client/commands/invocation.h"

namespace trainbench::cli {

// Throws InputError if the file could not be made.
void RequireWritableFolderOf(const std::string& file);
// Throws InputError if the file exists, and is no web page.
void RefuseAsReport(const std::string& file);

// An empty list of campaigns stands for all, and the file "-" for standard output.
void WriteReport(Client& client, const Words& campaigns, const std::string& file);

}  // namespace trainbench::cli
