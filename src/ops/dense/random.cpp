#include "blksprs/ops/dropout.hpp"

#include "core/kernels/dense/random.hpp"
#include "core/runtime/generator.hpp"
#include "ops/support.hpp"

namespace blksprs {

Tensor dropout(const Tensor& x, double probability, bool training) {
  check_floating("dropout", "x", x);
  check_probability("dropout", "probability", probability);
  if (!training || probability == 0) return x;
  const OpScope scope("dropout", x);
  const DropoutRule rule = next_dropout_rule(probability, x.device());
  return attach_gradient(backend(x.device()).random.dropout(x, rule), {x},
                         [rule](const Tensor& dy) {
                           return Gradients{backend(dy.device()).random.dropout(dy, rule)};
                         });
}

}  // namespace blksprs
