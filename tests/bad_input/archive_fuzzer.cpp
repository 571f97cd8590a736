#include "fuzz_targets.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const unsigned char* data, size_t size) {
  fuzzing::load_and_use({reinterpret_cast<const char*>(data), size});
  return 0;
}
