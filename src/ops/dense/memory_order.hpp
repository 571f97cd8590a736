#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "blksprs/tensor.hpp"

namespace blksprs {

/// The order in which a tensor's axes lie in memory, the outermost first.
class MemoryOrder {
 public:
  explicit MemoryOrder(const Tensor& x) : axes_(x.dim()) {
    std::iota(axes_.begin(), axes_.end(), 0);
    std::ranges::sort(axes_, {}, [&](int axis) { return std::pair(-x.strides()[axis], axis); });
  }

  /// From the order of the shape.
  bool differs() const { return !std::ranges::is_sorted(axes_); }
  int place_of(int axis) const {
    return static_cast<int>(std::ranges::find(axes_, axis) - axes_.begin());
  }

  /// A view of any tensor of that rank with its axes in this order, and back.
  Tensor of(const Tensor& x) const { return x.permute(axes_); }
  Tensor undone(const Tensor& x) const {
    std::vector<int> places(axes_.size());
    for (int axis = 0; axis < x.dim(); ++axis) places[axis] = place_of(axis);
    return x.permute(places);
  }

 private:
  std::vector<int> axes_;
};

}  // namespace blksprs
