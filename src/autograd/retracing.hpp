// For a framework that saves an op's tensors itself, and keeps nothing of our graph. To get the
// closure, its backward calls the op a second time, in which the op spares its kernel.
#pragma once

#include <vector>

#include "blksprs/tensor.hpp"

namespace blksprs {

/// While it lives, this thread's ops are called only for their closures.
class Retracing {
 public:
  /// `results` are the first call's, for an op whose closure reads them. Without any, the caller
  /// promises that no closure reads what an op computes.
  explicit Retracing(std::vector<Tensor> results);
  ~Retracing();
  Retracing(const Retracing&) = delete;
  Retracing& operator=(const Retracing&) = delete;

  /// The first call's results, or null if the op must compute them.
  static const std::vector<Tensor>* known_results();
  /// Whether no value that an op computes will be read.
  static bool spares_values();

 private:
  std::vector<Tensor> results_;
  const Retracing* outer_;
};

/// A tensor of that form whose elements mean nothing, and share one place in memory.
Tensor placeholder(const Shape& shape, Options options);

/// The result of `kernel()`, which has that form, unless nothing will read it.
template <class Kernel>
Tensor unless_spared(const Shape& shape, Options options, Kernel kernel) {
  return Retracing::spares_values() ? placeholder(shape, options) : kernel();
}

}  // namespace blksprs
