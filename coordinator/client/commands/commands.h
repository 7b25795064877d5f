#pragma once

#include "coordinator/client/commands/invocation.h"

namespace trainbench::cli {

void DeclareRunCommands(Options app, Invocation& invocation);
void DeclareReadCommands(Options app, Invocation& invocation);
void DeclareCompare(Options app, Invocation& invocation);
void DeclareExplain(Options app, Invocation& invocation);
void DeclareRecommend(Options app, Invocation& invocation);
void DeclarePlan(Options app, Invocation& invocation);
void DeclareReport(Options app, Invocation& invocation);
void DeclareCheck(Options app, Invocation& invocation);
void DeclareHealth(Options app, Invocation& invocation);
void DeclareTransferCommands(Options app, Invocation& invocation);
void DeclareCatalogCommands(Options app, Invocation& invocation);
void DeclareSlurmCommands(Options app, Invocation& invocation);
void DeclareDoctor(Options app, Invocation& invocation);
void DeclareInstallationCommands(Options app, Invocation& invocation);

}  // namespace trainbench::cli
