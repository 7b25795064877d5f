#pragma once

#include <string>

namespace trainbench::cli {

// From now on Ctrl-C and SIGTERM only ask the program to stop, so that it can take back what it
// has submitted. A second Ctrl-C ends it. Call it before submitting anything.
void CatchInterruptions();
bool Interrupted();
// Throws Error if the program was interrupted.
void RefuseIfInterrupted();

// Sets what to say on standard error if the terminal is lost, which ends the program.
void SayOnHangUp(const std::string& line);

}  // namespace trainbench::cli
