#pragma once

#include <optional>

#include "blksprs/tensor.hpp"

namespace blksprs {

/// What happens to a product before it is rounded. A batch takes neither tensor.
struct Epilogue {
  /// The operands' type, or their compute type.
  std::optional<DType> result_type{};
  /// [n], of any floating type.
  Tensor bias{};
  /// [m, n], of the result's type.
  Tensor addend{};
  /// Whether the result may take the addend's memory, which is then contiguous.
  bool may_overwrite = false;
};

/// A hidden layer's values on either side of GELU.
struct Activations {
  Tensor before;
  Tensor after;
};

inline Shape product_shape(const Tensor& a, const Tensor& b) {
  Shape shape = a.shape();
  shape.back() = b.shape().back();
  return shape;
}

/// Operands have one floating type. No extent is 0.
class MatmulKernels {
 public:
  virtual ~MatmulKernels() = default;

  /// a [m, k] times b [k, n], or a [batch, m, k] times b [batch, k, n].
  virtual Tensor multiply(const Tensor& a, const Tensor& b, const Epilogue& epilogue) const = 0;

  // Each of these is a product and an elementwise pass, unless a back end has one kernel for both.

  /// x [m, k] times the transpose of weight [n, k], plus a bias that may be undefined, and the GELU
  /// of that. `before` may be left undefined unless it is `for_backward`.
  virtual Activations gelu_of_product(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                      bool for_backward) const;
  /// dy [m, k] times weight [k, n], times GELU's slope at `before`.
  virtual Tensor product_times_gelu_slope(const Tensor& dy, const Tensor& weight,
                                          const Tensor& before) const;
};

}  // namespace blksprs
