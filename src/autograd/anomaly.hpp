// The checks behind DetectAnomaly. Outside it they do nothing.
#pragma once

#include <span>

#include "autograd/node.hpp"

namespace blksprs {

/// For the op in progress. A view of an input has made nothing, and passes.
void check_result_for_nan(const Tensor& result, std::span<const Tensor> inputs = {});

/// For what has gathered at a slot, last from `sender`. A NaN in edge padding passes.
void check_gradient_for_nan(const OpCall& sender, const Tensor& grad, const Slot& slot);

/// For a scope, results go unchecked: those of steps whose NaN a later step may discard.
class UncheckedResults {
 public:
  explicit UncheckedResults(bool applies = true);
  ~UncheckedResults();
  UncheckedResults(const UncheckedResults&) = delete;
  UncheckedResults& operator=(const UncheckedResults&) = delete;

 private:
  bool previous_;
};

}  // namespace blksprs
