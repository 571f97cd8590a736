#pragma once

#include <unordered_set>

#include "core/tensor/tensor_impl.hpp"

namespace blksprs::nn {

/// Tells a tensor from further handles to it, as a tied weight has. The tensors must stay alive.
class DistinctTensors {
 public:
  /// Whether this is the first handle to its tensor.
  bool add(const Tensor& tensor) { return seen_.insert(&impl_of(tensor)).second; }
  bool has(const Tensor& tensor) const { return seen_.contains(&impl_of(tensor)); }

 private:
  std::unordered_set<const detail::TensorImpl*> seen_;
};

}  // namespace blksprs::nn
