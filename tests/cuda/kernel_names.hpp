#pragma once

#include <set>

#include "support/support.hpp"

namespace blksprs::testing {

/// Those whose name holds `part`, in one line. The redo that ends every backward is left out,
/// unless it is asked for.
inline std::string kernels_of(const std::string& part, const std::function<void()>& call) {
  const Profiler profiler(Device::cuda());
  call();
  std::set<std::string> names;
  for (const KernelProfile& kernel : profiler.kernels()) {
    const bool is_redo = kernel.name.starts_with("attention_redo");
    if (kernel.name.find(part) != std::string::npos && is_redo == (part == "redo"))
      names.insert(kernel.name);
  }
  std::string line;
  for (const std::string& name : names) line += (line.empty() ? "" : " + ") + name;
  return line;
}

}  // namespace blksprs::testing
