// Tensors as Eigen arrays. Kernels convert their inputs to float or double, and their results back.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <limits>

#include "core/runtime/host_memory.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"
#include "cpu/parallel.hpp"

namespace blksprs::cpu {

template <class T>
constexpr DType kTypeOf = *detail::dtype_of<T>();
template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

/// What sums of T accumulate in. Integers wrap, which only unsigned arithmetic defines.
template <class T>
using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

/// The element type of a tensor of such sums.
template <class T>
using StoredSum = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

template <class T>
void add_to(StoredSum<T>& total, T value) {
  total = static_cast<StoredSum<T>>(static_cast<Sum<T>>(total) + static_cast<Sum<T>>(value));
}

template <class T>
using Row = Eigen::Array<T, 1, Eigen::Dynamic>;
template <class T>
using RowMap = Eigen::Map<Row<T>>;
template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
template <class T>
using MatrixMap = Eigen::Map<Matrix<T>, Eigen::Unaligned, Eigen::OuterStride<>>;

/// Uninitialised, for use outside `parallel_for`. Both turn a bad_alloc into an Error.
template <class T>
Matrix<T> scratch_matrix(int64_t rows, int64_t cols) {
  return in_host_memory("allocate", "a kernel's scratch arrays",
                        [&] { return Matrix<T>(rows, cols); });
}

/// A contiguous tensor of T, read and written by rows of its last axis.
template <class T>
class Rows {
 public:
  /// x itself if it is contiguous and of type T, else a copy.
  explicit Rows(const Tensor& x)
      : tensor_(contiguous_as(x, kTypeOf<T>)), data_(tensor_.data<T>()), width_(x.shape().back()) {}
  /// Uninitialised.
  explicit Rows(const Shape& shape) : Rows(allocate(shape, kTypeOf<T>, Device::cpu())) {}

  RowMap<T> operator[](int64_t row) const { return {data_ + row * width_, width_}; }
  T* data() const { return data_; }
  Tensor as(DType dtype) const { return contiguous_as(tensor_, dtype); }

 private:
  Tensor tensor_;
  T* data_;
  int64_t width_;
};

/// From [outer, extent, inner] to the matrix [outer × inner, extent], and back to that `shape`.
inline Tensor rows_along_middle(const Tensor& x) {
  if (x.size(2) == 1) return reshaped(x, {x.size(0), x.size(1)});
  return reshaped(transposed_view(x, 1, 2), {x.size(0) * x.size(2), x.size(1)});
}
inline Tensor stack_of_rows(const Tensor& rows, const Shape& shape) {
  if (shape[2] == 1) return contiguous_of(reshaped(rows, shape));
  return contiguous_of(transposed_view(reshaped(rows, {shape[0], shape[2], shape[1]}), 1, 2));
}

/// Calls `body(row)` for each row of the matrix x, on several threads.
template <class Body>
void for_each_row(const Tensor& x, Body body) {
  parallel_for(x.size(0), x.size(1), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

/// Eigen's own is either approximate or not vectorised.
template <class T>
auto square_root(const RowMap<T>& x) {
  return x.unaryExpr([](T value) { return std::sqrt(value); });
}

/// x = exp(x). Eigen's exp stops at a subnormal number, which is slow and is not the 0 that a
/// hidden score must give, so results below the normal range are set to 0.
template <class T>
void exponentiate(RowMap<T> x) {
  const T smallest = 2 * std::numeric_limits<T>::min();
  const T floor = std::log(smallest) - T{0.5};
  for (T& value : std::span(x.data(), x.size())) value = value < floor ? floor : value;
  x = x.exp();
  for (T& value : std::span(x.data(), x.size())) value = value < smallest ? 0 : value;
}

/// Short runs are summed in T, which vectorises, and their sums in double.
template <class Expression>
auto sum_of(const Expression& x) {
  constexpr int64_t kRun = 256;
  double total = 0;
  for (int64_t first = 0; first < x.size(); first += kRun)
    total += x.segment(first, std::min(kRun, x.size() - first)).sum();
  return static_cast<decltype(x.sum())>(total);
}

/// x = softmax(x), and returns log(sum(exp(x))). A row of -∞ gives zeros and -∞.
template <class T>
T softmax_in_place(RowMap<T> x) {
  const T largest = x.maxCoeff();
  const T shift = largest == -kInfinity<T> ? 0 : largest;
  x -= shift;
  exponentiate(x);
  const T total = sum_of(x);
  if (total != 0) x /= total;
  return shift + std::log(total);
}

}  // namespace blksprs::cpu
