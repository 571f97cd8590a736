#pragma once

#include "blksprs/archive.hpp"
#include "blksprs/arguments.hpp"
#include "blksprs/autograd.hpp"
#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/captured_step.hpp"
#include "blksprs/check.hpp"
#include "blksprs/checkpoint.hpp"
#include "blksprs/device.hpp"
#include "blksprs/distributed/collectives.hpp"
#include "blksprs/distributed/data_parallel.hpp"
#include "blksprs/distributed/divided_sequence.hpp"
#include "blksprs/distributed/process_group.hpp"
#include "blksprs/dtype.hpp"
#include "blksprs/error.hpp"
#include "blksprs/expr.hpp"
#include "blksprs/io.hpp"
#include "blksprs/kernel_cache.hpp"
#include "blksprs/layout.hpp"
#include "blksprs/nn/decoder.hpp"
#include "blksprs/nn/key_value_cache.hpp"
#include "blksprs/nn/layers.hpp"
#include "blksprs/nn/loss_scaler.hpp"
#include "blksprs/nn/mlps.hpp"
#include "blksprs/nn/module.hpp"
#include "blksprs/nn/native_sparse_attention.hpp"
#include "blksprs/nn/optimizers.hpp"
#include "blksprs/nn/paged_cache.hpp"
#include "blksprs/nn/schedule.hpp"
#include "blksprs/nn/transformer.hpp"
#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/attention.hpp"
#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/dropout.hpp"
#include "blksprs/ops/fuse.hpp"
#include "blksprs/ops/fused_layers.hpp"
#include "blksprs/ops/grouped.hpp"
#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/joining.hpp"
#include "blksprs/ops/matmul.hpp"
#include "blksprs/ops/normalization.hpp"
#include "blksprs/ops/pages.hpp"
#include "blksprs/ops/reduction.hpp"
#include "blksprs/ops/rotary.hpp"
#include "blksprs/ops/selection.hpp"
#include "blksprs/ops/shifting.hpp"
#include "blksprs/ops/softmax.hpp"
#include "blksprs/ops/sorting.hpp"
#include "blksprs/ops/unary.hpp"
#include "blksprs/options.hpp"
#include "blksprs/pattern.hpp"
#include "blksprs/profiler.hpp"
#include "blksprs/runtime.hpp"
#include "blksprs/shape.hpp"
#include "blksprs/sparse/bsr.hpp"
#include "blksprs/sparse/conversion.hpp"
#include "blksprs/sparse/elementwise.hpp"
#include "blksprs/sparse/indexing.hpp"
#include "blksprs/sparse/masks.hpp"
#include "blksprs/sparse/matmul.hpp"
#include "blksprs/sparse/rearrange.hpp"
#include "blksprs/sparse/rows.hpp"
#include "blksprs/tensor.hpp"
#include "blksprs/version.hpp"

/// @mainpage
/// This reference describes every public name of blksprs. Include `<blksprs/blksprs.hpp>` to use
/// them. If the library is new to you, begin with `docs/tutorial.md` in the repository.
///
/// - @ref tensors and @ref sparse_tensors hold the data.
/// - An *op* is a function on tensors. The [list of topics](modules.html) sorts the ops by family.
/// - @ref attention_ops is the central op, and @ref patterns say which keys each query sees.
/// - @ref autograd, @ref layers and @ref optimizers train a model, and @ref distributed on many
/// GPUs.
///
/// Shapes are written in brackets. In `[batch..., rows, cols]`, `batch...` stands for any number of
/// leading axes, the *batch axes*. A *host read* is a call that brings a value from the GPU to the
/// CPU, such as `Tensor::item`. Every failure that a caller can cause throws blksprs::Error.
