#pragma once

#include "blksprs/distributed/process_group.hpp"
#include "blksprs/nn/module.hpp"

#pragma GCC visibility push(default)

namespace blksprs::distributed {

/// @addtogroup distributed
/// @{

/// The settings of a DataParallel.
struct DataParallelOptions {
  /// The gradients travel in *buckets* of about this many bytes.
  int64_t bucket_bytes = 32 << 20;
};

/// Trains a copy of one model on each rank, each on its own part of the data.
class DataParallel {
 public:
  /// Gives the model the parameters and buffers of rank 0's. The ranks' models must have the same
  /// names, shapes, types and layouts. The model must outlive this object.
  DataParallel(ProcessGroup group, nn::Module& model, const DataParallelOptions& options = {});

  /// Does what `loss.backward()` does, and replaces each parameter's gradient by its mean over the
  /// ranks. A bucket is sent as soon as it is complete, while backward goes on. The mean includes
  /// what earlier backward passes have left. A parameter that no rank has used gets no gradient.
  void backward(const Tensor& loss) const;

 private:
  ProcessGroup group_;
  nn::Module* model_;
  DataParallelOptions options_;
};

/// @}

}  // namespace blksprs::distributed

#pragma GCC visibility pop
