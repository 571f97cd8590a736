// The calls to NVRTC.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace blksprs::cuda {

/// What to compile for.
struct Target {
  /// For a GPU that NVRTC does not know, it makes PTX, which the driver then compiles.
  explicit Target(int gpu_capability);

  int capability;
  /// The nearest that NVRTC knows, at or below that.
  int compiled_capability = 80;
  /// Such as "sm_90a" or "compute_90".
  std::string architecture;
};

/// The compute capabilities from 8.0 on for which NVRTC makes machine code, ascending.
std::vector<int> known_capabilities();

/// A source, and the expressions whose instances are wanted, such as "&softmax_rows<f32, 4>".
struct Program {
  std::string name;
  std::string source;
  std::vector<std::string> expressions;
};

struct Compiled {
  /// A cubin, or PTX.
  std::string image;
  /// The mangled name of each expression.
  std::vector<std::string> symbols;
  /// Any warnings.
  std::string log;
};

/// The source can include the embedded files. Throws with the log if it fails, or if ptxas has to
/// serialise wgmma, which would make the kernel slow in silence.
Compiled compile(const Program& program, const Target& target);

/// Differs whenever the compiler or its options do.
std::string compiler_identity(const Target& target);

}  // namespace blksprs::cuda
