#pragma once

#include <memory>
#include <utility>

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/pattern.hpp"

namespace blksprs::detail {

/// The library's way into its public handles.
struct Access {
  template <class Handle>
  static const auto& pointer(const Handle& handle) {
    return handle.impl_;
  }

  template <class Handle, class Impl>
  static Handle wrap(std::shared_ptr<Impl> impl) {
    Handle handle;
    handle.impl_ = std::move(impl);
    return handle;
  }

  static Expr expr(std::shared_ptr<const ExprNode> node) { return Expr(std::move(node)); }

  /// Pairs a layout with values, unchecked.
  static BlksprsTensor pair(Layout layout, Tensor values) {
    BlksprsTensor sparse;
    sparse.layout_ = std::move(layout);
    sparse.values_ = std::move(values);
    return sparse;
  }
};

}  // namespace blksprs::detail
