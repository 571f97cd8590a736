#pragma once

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/nn/module.hpp"
#include "blksprs/ops/fused_layers.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// @addtogroup layers
/// @{

/// The settings of a Linear.
struct LinearOptions {
  bool bias = true;  ///< Whether the layer adds a learned bias.
};

/// The settings of `Linear::add_lora`.
struct LoraOptions {
  int64_t rank = 8;  ///< The inner extent of the two matrices.
  /// Their product is multiplied by alpha / rank. The default is the rank.
  std::optional<double> alpha{};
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

  /// Freezes the weight and the bias, and adds a correction of low rank that learns in their place:
  /// LoRA, from Hu and others (2021). The layer then acts as if its weight were `weight + alpha /
  /// rank × lora_up lora_down`. The correction starts as zero, on the weight's device and in its
  /// type.
  void add_lora(const LoraOptions& options = {});
  /// Adds the correction, if there is one, to the weight in place, and removes it. The weight stays
  /// frozen. Layers that share the weight see the change too.
  void merge_lora();
  /// Whether it has such a correction.
  bool has_lora() const { return lora_down.defined(); }

  Tensor weight;     ///< The learned matrix, [out, in].
  Tensor bias;       ///< The learned bias, [out], or undefined if there is none.
  Tensor lora_down;  ///< The correction's first factor, [rank, in], or undefined.
  Tensor lora_up;    ///< Its second factor, [out, rank], or undefined.

 private:
  Tensor corrected_weight() const;

  double lora_scale_ = 1;
};

class Optimizer;

/// A fully connected layer whose weight matrix is block-sparse. Its layout can change as it learns,
/// and `load_from` gives it that of the archive, unless the load is partial.
///
/// The functions that change the layout keep handles to the parameter valid, and drop its gradient.
/// Give them the layer's optimiser, if it has one, so that the state of each kept block moves with
/// it. A CapturedStep of the old layout then throws an Error, so make a new one.
class SparseLinear : public Module {
 public:
  /// Makes a layer whose weight has the blocks of `layout`, of shape [out, in].
  explicit SparseLinear(const Layout& layout, const LinearOptions& options = {});
  /// Maps x, [..., in], to [..., out].
  Tensor operator()(const Tensor& x) const;
  /// The weight matrix. It shares its values and their gradient with the parameter named "weight".
  BlksprsTensor weight() const;

  /// Takes another layout of the same shape and block size. Blocks that stay keep their weights,
  /// and new ones start as zeros.
  void set_layout(const Layout& layout, Optimizer* optimizer = nullptr);
  /// Drops this share of the blocks: those whose weights have the smallest norms.
  void prune(double share, Optimizer* optimizer = nullptr);
  /// Makes backward also compute the gradient of the absent blocks, for the calls from now until
  /// `rewire`. That takes a dense product each time, so call it just before the step that precedes
  /// `rewire`.
  void watch_gradient();
  /// The sum of those gradients so far, [out, in], or an undefined tensor.
  Tensor watched_gradient() const { return watched_ ? *watched_ : Tensor(); }
  /// Prunes this share of the blocks, and grows as many of the absent ones: those whose watched
  /// gradients have the largest norms. This is RigL, from Evci and others (2020).
  void rewire(double share, Optimizer* optimizer = nullptr);

  Tensor bias;  ///< The learned bias, [out], or undefined if there is none.

 private:
  Tensor values_;
  /// Null unless it is watched. It holds the dense gradient once there is one.
  std::shared_ptr<Tensor> watched_;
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

/// The settings of an RMSNorm.
struct RMSNormOptions {
  double eps = 1e-5;  ///< What is added to the mean square, to avoid dividing by zero.
};

/// A layer that applies `rms_norm` over the last axis, with a learned weight.
class RMSNorm : public Module {
 public:
  /// Makes a norm for rows of `width` elements.
  explicit RMSNorm(int64_t width, const RMSNormOptions& options = {});
  /// Normalises x, [..., width].
  Tensor operator()(const Tensor& x) const;
  /// Gives x + addend and its norm in one pass, as `add_and_norm` does.
  NormedSum operator()(const Tensor& x, const Tensor& addend) const;

  Tensor weight;  ///< The learned factors, [width], which start as ones.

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
