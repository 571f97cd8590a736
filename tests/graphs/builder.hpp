// Grows a graph, and draws the shapes, layouts and operands that its ops need.
#pragma once

#include "core/runtime/fail.hpp"
#include "graphs/dense_forms.hpp"
#include "graphs/dice.hpp"
#include "graphs/graph.hpp"
#include "support/random_patterns.hpp"

namespace blksprs::testing::graphs {

/// A node of the graph so far, with its sample. The default is an operand that is left out.
struct Value : AnyTensor {
  int dim() const { return static_cast<int>(shape().size()); }
  int64_t size(int dim) const { return shape()[dim < 0 ? dim + this->dim() : dim]; }
  bool is_empty() const { return shape().numel() == 0; }
  /// Undefined for a dense value.
  Layout layout() const { return sparse().layout(); }
  int block_size() const { return layout().block_size(); }

  int id = kAbsent;
};

/// An op to add. A dense one may be its own twin.
struct Step {
  std::string name;
  std::vector<Value> operands;
  Function op;
  Function twin{};
  Layout layout{};
};

class Builder : public Dice {
 public:
  /// Some layouts and patterns are born on `device`; the graph is the same for each.
  Builder(Graph& graph, Device device);

  Value add(const Step& step);
  /// An input with these values.
  Value input(const AnyTensor& sample);
  /// Lets later ops use x, unless it is large.
  void offer(const Value& x);
  /// A value that was offered, most often the last.
  Value recent();
  Device device() const { return device_; }
  uint64_t seed() const { return graph_.seed; }

  // Operands: an earlier value that fits, or a new input, which may be expanded from a smaller one.
  Value dense(const Shape& shape);
  Value sparse(const Shape& shape, int block_size);
  /// `dense`, or left out.
  Value optional(const Shape& shape) { return percent(60) ? dense(shape) : Value(); }

  /// Up to a few of the graph's blocks, whole or ragged, and at times 0 or 1.
  int64_t extent();
  Shape batch();
  /// The graph's block size, or a smaller one if this shape would be mostly padding.
  int block_size_for(const Shape& shape) const;
  int any_block_size_for(const Shape& shape);
  /// With some extents 1, and some leading axes left out.
  Shape broadcasting_to(const Shape& shape);
  /// What a layout, a pattern or a bias may have: no batch axes, or each equal or 1.
  Shape serving(const Shape& shape);
  Layout layout(const Shape& shape, int block_size);
  /// A layout that serves this shape.
  Layout layout_serving(const Shape& shape, int block_size) {
    return layout(serving(shape), block_size);
  }

 private:
  Value newest() const {
    return {graph_.nodes.back().sample, static_cast<int>(graph_.nodes.size()) - 1};
  }
  Value earlier(const std::function<bool(const Value&)>& fits);
  Memory memory();

  Graph& graph_;
  Device device_;
  int block_size_;
  std::vector<Value> offered_;
};

/// The elements of a shape, with the padding of whole blocks.
int64_t padded_size(const Shape& shape, int block_size);

}  // namespace blksprs::testing::graphs
