#pragma once

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/nn/module.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// @addtogroup layers
/// @{

/// The settings of a Linear.
struct LinearOptions {
  bool bias = true;  ///< Whether the layer adds a learned bias.
};

/// A fully connected layer, which computes x weightᵀ + bias.
class Linear : public Module {
 public:
  /// Makes a layer from `in` features to `out` features.
  Linear(int64_t in, int64_t out, const LinearOptions& options = {});
  /// Maps x, [..., in], to [..., out].
  Tensor operator()(const Tensor& x) const;
  /// Applies the layer to a block-sparse x, as the sparse `linear` does.
  BlksprsTensor operator()(const BlksprsTensor& x) const;

  Tensor weight;  ///< The learned matrix, [out, in].
  Tensor bias;    ///< The learned bias, [out], or undefined if there is none.
};

/// A fully connected layer whose weight matrix is block-sparse.
class SparseLinear : public Module {
 public:
  /// Makes a layer whose weight has the blocks of `layout`, of shape [out, in].
  explicit SparseLinear(const Layout& layout, const LinearOptions& options = {});
  /// Maps x, [..., in], to [..., out].
  Tensor operator()(const Tensor& x) const;
  /// The weight matrix. It shares its values and their gradient with the parameter named "weight".
  BlksprsTensor weight() const;

  Tensor bias;  ///< The learned bias, [out], or undefined if there is none.

 private:
  Layout layout_;
  Tensor values_;
};

/// A table of learned vectors, looked up by id.
class Embedding : public Module {
 public:
  /// Makes `count` vectors of `width` standard normal values.
  Embedding(int64_t count, int64_t width);
  /// Looks up each id. The result has the shape of `ids` with an axis of `width` added.
  Tensor operator()(const Tensor& ids) const;

  Tensor weight;  ///< The table, [count, width].
};

/// The settings of a LayerNorm.
struct LayerNormOptions {
  bool bias = true;   ///< Whether the layer adds a learned bias.
  double eps = 1e-5;  ///< What is added to the variance, to avoid dividing by zero.
};

/// A layer that applies `layer_norm` over the last axis, with a learned weight and bias.
class LayerNorm : public Module {
 public:
  /// Makes a norm for rows of `width` elements.
  explicit LayerNorm(int64_t width, const LayerNormOptions& options = {});
  /// Normalises x, [..., width].
  Tensor operator()(const Tensor& x) const;
  /// Normalises a block-sparse x. The statistics count absent blocks as zeros.
  BlksprsTensor operator()(const BlksprsTensor& x) const;
  /// What is added to the variance.
  double eps() const { return eps_; }

  Tensor weight;  ///< The learned factors, [width], which start as ones.
  Tensor bias;    ///< The learned bias, [width], or undefined if there is none.

 private:
  double eps_;
};

/// A layer that applies `dropout` while the module is training.
class Dropout : public Module {
 public:
  /// Sets the probability with which each element is dropped.
  explicit Dropout(double probability);
  /// Drops elements of x while training, and otherwise changes nothing.
  Tensor operator()(const Tensor& x) const;
  /// Drops stored elements of x while training, and otherwise changes nothing.
  BlksprsTensor operator()(const BlksprsTensor& x) const;
  /// Whether a call would drop anything.
  bool is_active() const { return is_training() && probability_ > 0; }

 private:
  double probability_;
};

/// @}

}  // namespace blksprs::nn

#pragma GCC visibility pop
