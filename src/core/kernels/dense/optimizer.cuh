// The part of optimizer.hpp that kernels read.
#pragma once

namespace blksprs {

/// The numbers of one parameter's update that follow the learning rate and the count of steps.
struct Rates {
  double step_size = 0;
  double decay = 0;
  double root_correction = 1;
  /// The count of steps from which these were worked out.
  double steps = 0;
};

struct AdamConstants {
  double beta1;
  double beta2;
  double eps;
};

}  // namespace blksprs
