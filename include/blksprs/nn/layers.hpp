#pragma once

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/nn/module.hpp"

#pragma GCC visibility push(default)

// Parameters start in f32 on the CPU, with PyTorch's initial values; `to` moves them.
namespace blksprs::nn {

/// The settings of a Linear.
struct LinearOptions {
  bool bias = true;
};

/// x weightᵀ + bias.
class Linear : public Module {
 public:
  Linear(int64_t in, int64_t out, const LinearOptions& options = {});
  /// x is [..., in].
  Tensor operator()(const Tensor& x) const;
  BlksprsTensor operator()(const BlksprsTensor& x) const;

  Tensor weight;  ///< [out, in]
  Tensor bias;    ///< [out], or undefined
};

/// A Linear whose weight has only the blocks of a layout, [out, in].
class SparseLinear : public Module {
 public:
  explicit SparseLinear(const Layout& layout, const LinearOptions& options = {});
  Tensor operator()(const Tensor& x) const;
  /// Shares its values, and their gradient, with the parameter named "weight".
  BlksprsTensor weight() const;

  Tensor bias;  ///< [out], or undefined

 private:
  Layout layout_;
  Tensor values_;
};

/// A table of learned vectors, looked up by id.
class Embedding : public Module {
 public:
  Embedding(int64_t count, int64_t width);
  /// [ids' shape..., width].
  Tensor operator()(const Tensor& ids) const;

  Tensor weight;  ///< [count, width]
};

/// The settings of a LayerNorm.
struct LayerNormOptions {
  bool bias = true;
  double eps = 1e-5;
};

/// `layer_norm` over the last axis, with a learned weight and bias.
class LayerNorm : public Module {
 public:
  explicit LayerNorm(int64_t width, const LayerNormOptions& options = {});
  Tensor operator()(const Tensor& x) const;
  BlksprsTensor operator()(const BlksprsTensor& x) const;
  /// What is added to the variance.
  double eps() const { return eps_; }

  Tensor weight;  ///< [width]
  Tensor bias;    ///< [width], or undefined

 private:
  double eps_;
};

/// `dropout` while the module is training.
class Dropout : public Module {
 public:
  explicit Dropout(double probability);
  Tensor operator()(const Tensor& x) const;
  BlksprsTensor operator()(const BlksprsTensor& x) const;
  /// Whether a call would drop anything.
  bool is_active() const { return is_training() && probability_ > 0; }

 private:
  double probability_;
};

}  // namespace blksprs::nn

#pragma GCC visibility pop
