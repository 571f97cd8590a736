// Recording an elementwise op of two operands, either of which may be a number.
#pragma once

#include <utility>

#include "blksprs/ops/reduction.hpp"
#include "ops/support.hpp"

namespace blksprs {

inline bool requires_grad(const Operand& x) { return x.tensor().requires_grad(); }

/// `Saved` for an operand. A tensor is kept only if it is `needed`.
class SavedOperand {
 public:
  SavedOperand(bool needed, const Operand& x)
      : tensor_(saved_if(needed, x.tensor())), number_(x.number()), is_number_(x.is_number()) {}
  Operand get() const { return is_number_ ? Operand(number_) : Operand(tensor_.get()); }

 private:
  Saved<Tensor> tensor_;
  double number_;
  bool is_number_;
};

/// `for_a` and `for_b` map y's gradient to an operand's, in y's shape. Each runs only if that
/// gradient is wanted, and is then summed over the axes along which the operand was broadcast.
template <class ForA, class ForB>
Tensor attach_binary_gradient(Tensor y, const Operand& a, const Operand& b, ForA for_a,
                              ForB for_b) {
  const bool records = grad_enabled() && (requires_grad(a) || requires_grad(b));
  if (!records && !anomaly_detection_enabled()) return y;
  const auto shape_if_wanted = [](const Operand& x) {
    return requires_grad(x) ? std::optional(x.tensor().shape()) : std::nullopt;
  };
  return attach_gradient(
      std::move(y), {a.tensor(), b.tensor()},
      [for_a = std::move(for_a), for_b = std::move(for_b), a_shape = shape_if_wanted(a),
       b_shape = shape_if_wanted(b)](const Tensor& dy) {
        return Gradients{a_shape ? sum_to_size(for_a(dy), *a_shape) : Tensor(),
                         b_shape ? sum_to_size(for_b(dy), *b_shape) : Tensor()};
      });
}

}  // namespace blksprs
