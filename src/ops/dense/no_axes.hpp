// As in PyTorch, an op that works along a dim takes a tensor without axes for a vector of one.
#pragma once

#include "ops/support.hpp"

namespace blksprs {

inline void check_only_dim(std::string_view op, int dim) {
  if (dim != 0 && dim != -1) fail(op, "dim {} is out of range for shape []", dim);
}

/// For an x without axes.
inline Tensor as_vector(std::string_view op, const Tensor& x, int dim) {
  check_only_dim(op, dim);
  return x.reshape({1});
}

}  // namespace blksprs
