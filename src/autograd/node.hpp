// The graph. Tensors point to nodes and nodes to their inputs' nodes, never back to a tensor.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "blksprs/autograd.hpp"
#include "core/runtime/op_scope.hpp"

namespace blksprs {

struct Node;

/// Where a gradient goes: one result of a node. A null node wants none.
struct Edge {
  std::shared_ptr<Node> node;
  int slot = 0;

  bool operator==(const Edge&) const = default;
};

/// One result of a node.
struct Slot {
  Shape shape;
  DType dtype;
  Device device;
  /// Set for the values of a sparse tensor with overhanging blocks: the gradient's padding is
  /// zeroed.
  Layout padded_layout{};
  /// Whether `backward` adds the gradient to `grad`, as it does for a leaf.
  bool collects = false;
  Tensor grad{};
};

/// The entries along an axis from `first` on.
struct Window {
  int axis;
  int64_t first;
};

/// For one result or for several; or none, once backward has freed it.
using Closure = std::variant<std::monostate, GradientClosure<Tensor, Tensor>,
                             GradientClosure<std::vector<Tensor>, Tensor>>;

/// A recorded op, or a leaf, which has no inputs.
struct Node {
  Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  /// Frees the nodes behind it in a loop, so that a long chain cannot overflow the stack.
  ~Node();

  /// Larger than that of every node behind it.
  int64_t order;
  /// Without a name, the ops that the closure calls are profiled each for itself.
  OpCall made_by;
  std::vector<Slot> slots;
  std::vector<Edge> inputs;
  Closure closure;
  /// Backward frees a closure as it passes, unless it saves nothing and is marked so.
  bool reusable = false;
  /// Whether the closure gets zeros for a result that nothing used, and not an undefined tensor.
  bool fills_unused = true;
  /// For a slice. Its closure gives the gradient of only those entries of its input, so that many
  /// slices of one tensor cost no more than their sizes.
  std::optional<Window> window{};
};

/// Nodes made from now on have this order or a larger one.
int64_t next_node_order();

/// Guards every slot's `grad`, so that threads can share a leaf.
std::mutex& collected_gradients_mutex();

Edge edge_of(const Tensor& tensor);
/// For a tensor that requires a gradient.
Slot& slot_of(const Tensor& tensor);
/// Gives a leaf this very tensor, which may be undefined, as its gradient.
void replace_gradient(const Tensor& leaf, Tensor grad);
/// Whether `backward` leaves a gradient in the tensor.
bool is_leaf(const Tensor& tensor);

/// Pairs a layout with values whose padding is zero, and keeps that of their gradient zero too.
BlksprsTensor sparse_over(const Layout& layout, const Tensor& values);

/// `values` as a tensor of the same kind and layout as `like`.
AnyTensor same_kind(const AnyTensor& like, const Tensor& values);

}  // namespace blksprs
