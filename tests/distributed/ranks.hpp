// Tests whose names hold "ranks:" run in a group of one, and again under mpirun (launch_test.cpp).
// Every rank draws the same numbers, so each can work out what a single process would get.
#pragma once

#include "support/support.hpp"

namespace blksprs::testing {

inline const distributed::ProcessGroup& all_ranks() {
  static const distributed::ProcessGroup group({.timeout = 120});
  return group;
}

inline Options learning_on(Device device, DType dtype = DType::f64) {
  return {dtype, device.is_cpu() ? device : all_ranks().device(), true};
}

}  // namespace blksprs::testing
