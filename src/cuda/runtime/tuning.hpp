// Picking among kernels that compute the same: by their estimates, or by timing them.
#pragma once

#include <cmath>
#include <functional>
#include <vector>

#include "cuda/runtime/compiler/kernel.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

// What an H100 delivers, for estimates.
constexpr double kL2BytesPerMicrosecond = 7.5e6;
constexpr double kMemoryBytesPerMicrosecond = 2.7e6;
constexpr double kLaunchMicroseconds = 3;
/// Shorter calls are bound by the host, and timing them would measure that.
constexpr double kFewestMicroseconds = 15;

/// Whether the kernels for sm_90 apply, and are allowed.
bool uses_hopper(const Context& context);

struct Contender {
  /// An estimate, on an H100.
  double microseconds;
  /// Overwrites all the results, so that it can be repeated.
  std::function<void()> run;
  /// Its kernels, which are compiled beside the others' before any is timed.
  std::function<Variants()> kernels;
};

enum class Tuned : int64_t { attention_forward, attention_backward, product, dense_product };

/// Calls of one kind whose extents and estimates are about the same share a winner. So a layout
/// that changes with every step is not timed anew.
struct Situation {
  std::vector<int64_t> kind;
  std::vector<int64_t> extents;
};

/// The same for numbers that are about the same.
inline int64_t roughly(double number) { return std::lround(2 * std::log2(number + 1)); }

/// Those that a first `run_fastest` would launch.
Variants kernels_to_try(const std::vector<Contender>& contenders);

/// Runs one of them. If several estimates are close, it times those on first use, unless that is
/// turned off, results must be deterministic, or the stream is being captured.
void run_fastest(const Context& context, const Situation& situation,
                 const std::vector<Contender>& contenders);

}  // namespace blksprs::cuda
