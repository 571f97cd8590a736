// Each ElementOp on arrays, for the elementwise ops and for expressions.
#pragma once

#include "core/kernels/dense/elementwise.cuh"
#include "cpu/arrays.hpp"

namespace blksprs::cpu {

constexpr int64_t kRunLength = 1024;

/// y = op(a, b, c), for up to `kRunLength` elements of double, float or int64_t.
template <class T>
void evaluate(ElementOp op, RowMap<T> y, const RowMap<T>& a, const RowMap<T>& b,
              const RowMap<T>& c);

}  // namespace blksprs::cpu
