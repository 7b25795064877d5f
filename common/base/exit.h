#pragma once

#include <cstdlib>
#include <iostream>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace trainbench {

// Ends a program that has used gRPC. Its threads may still be closing connections, with state that
// exit() would free under them.
[[noreturn]] inline void ExitAtOnce(int status) {
  std::cout.flush();
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check();
#endif
  std::_Exit(status);
}

}  // namespace trainbench
