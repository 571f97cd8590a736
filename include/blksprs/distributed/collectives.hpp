#pragma once

#include "blksprs/distributed/process_group.hpp"

#pragma GCC visibility push(default)

namespace blksprs::distributed {

/// @defgroup collectives Collectives
/// A *collective* is an op that all ranks call together. On a GPU it is ordered on the caller's
/// stream, never waits for it, and can be part of a CapturedStep. Its gradient is that of the sum
/// of all ranks' losses, so all ranks must run backward through it.
/// @{

/// How `all_reduce` combines the ranks' elements.
enum class Reduce {
  sum,   ///< Their sum.
  mean,  ///< Their mean, for floating tensors.
  max,   ///< The largest. Equal ones share its gradient.
  min    ///< The smallest, likewise.
};

/// Combines the ranks' tensors element by element, and gives each rank the result.
Tensor all_reduce(const ProcessGroup& group, const Tensor& x, Reduce how = Reduce::sum);
/// Joins the ranks' tensors along `dim`, where their extents may differ, and gives each rank all.
Tensor all_gather(const ProcessGroup& group, const Tensor& x, int dim = 0);
/// Adds the ranks' tensors up, and gives each rank its `share_of` the sum along `dim`.
Tensor reduce_scatter(const ProcessGroup& group, const Tensor& x, int dim = 0);
/// Gives each rank the tensor of the rank `root`. The others pass one of the same shape and type.
Tensor broadcast(const ProcessGroup& group, const Tensor& x, int root = 0);
/// Sends each rank its `share_of` x along `split_dim`, and joins what arrives along `join_dim`.
/// If those are two axes, the ranks' extents along the second may differ.
Tensor all_to_all(const ProcessGroup& group, const Tensor& x, int split_dim = 0, int join_dim = 0);

/// @}

}  // namespace blksprs::distributed

#pragma GCC visibility pop
