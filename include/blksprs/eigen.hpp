#pragma once

#include <Eigen/Core>
#include <type_traits>
#include <utility>

#include "blksprs/arguments.hpp"
#include "blksprs/error.hpp"
#include "blksprs/tensor.hpp"

namespace blksprs {

/// @defgroup eigen Sharing memory: Eigen
/// Include `<blksprs/eigen.hpp>` to see the same memory as a tensor and as an Eigen matrix. It is
/// the only header that needs Eigen.
/// @{

namespace detail {
template <class T>
using EigenMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using EigenStrides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
}  // namespace detail

/// An Eigen matrix over a tensor's memory, with any strides. It is read-only if T is const.
template <class T>
using EigenView = Eigen::Map<
    std::conditional_t<std::is_const_v<T>, const detail::EigenMatrix<std::remove_const_t<T>>,
                       detail::EigenMatrix<T>>,
    Eigen::Unaligned, detail::EigenStrides>;

/// Views a CPU tensor of T with up to two axes as an Eigen matrix. A vector becomes a column. The
/// view does not keep the memory alive, and the graph does not notice writes through it.
template <class T>
EigenView<T> as_eigen(const Tensor& x) {
  constexpr auto kDType = detail::dtype_of<std::remove_const_t<T>>();
  static_assert(kDType.has_value(), "T is double, float, int32_t, int64_t or bool");
  check_device("as_eigen", "x", x, Device::cpu());
  check_dtype("as_eigen", "x", x, *kDType);
  if (x.dim() > 2) throw Error("as_eigen: expected up to two axes, got " + to_string(x.shape()));
  if (!std::is_const_v<T> && !x.is_writable())
    throw Error("as_eigen: x wraps const data; ask for a const element type");
  Shape shape = x.shape();
  Shape strides = x.strides();
  shape.resize(2, 1);
  strides.resize(2, 1);
  return {static_cast<T*>(x.data<void>()), shape[0], shape[1],
          detail::EigenStrides(strides[0], strides[1])};
}

/// Views an Eigen matrix, array, map or block as a tensor. The tensor has two axes, or one if the
/// Eigen type is a vector. The memory must outlive the tensor, which is read-only if the matrix is.
template <class Matrix>
Tensor from_eigen(Matrix&& matrix) {
  using Plain = std::remove_cvref_t<Matrix>;
  static_assert((Plain::Flags & Eigen::DirectAccessBit) != 0,
                "an expression has no memory to share");
  static_assert(std::is_lvalue_reference_v<Matrix> ||
                    !std::is_base_of_v<Eigen::PlainObjectBase<Plain>, Plain>,
                "a temporary matrix would take its memory with it");
  constexpr auto kDType = detail::dtype_of<typename Plain::Scalar>();
  static_assert(kDType.has_value(), "the scalars are double, float, int32_t, int64_t or bool");
  if constexpr (Plain::IsVectorAtCompileTime) {
    return Tensor::from_blob(matrix.data(), {matrix.size()}, {matrix.innerStride()},
                             Options{*kDType});
  } else {
    return Tensor::from_blob(matrix.data(), {matrix.rows(), matrix.cols()},
                             {matrix.rowStride(), matrix.colStride()}, Options{*kDType});
  }
}

/// @}

}  // namespace blksprs
