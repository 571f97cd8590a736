// A graph of ops as data, so that it can run on any device, in any type, and as its dense twin.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graphs/memory.hpp"
#include "graphs/rounding.hpp"
#include "support/support.hpp"

namespace blksprs::testing::graphs {

/// What a node's function receives. `x[n]` is a dense operand; in a twin they all are.
struct Operands {
  Tensor operator[](size_t n) const { return list.at(n).dense(); }
  BlksprsTensor sparse(size_t n) const { return list.at(n).sparse(); }

  std::vector<AnyTensor> list;
  /// With this a twin marks what kernels round before a sum that may cancel.
  Rounding rounded{};
};
using Args = const Operands&;
using Function = std::function<AnyTensor(Args)>;

/// Stands for an optional operand that is left out.
constexpr int kAbsent = -1;

/// An input, or an op on earlier nodes.
struct Node {
  bool is_input() const { return !op; }

  std::string name;
  std::vector<int> operands{};
  Function op{};
  /// The same from dense ops, in f64 on the CPU. What it gives outside `layout` is dropped.
  Function twin{};
  /// The blocks that a sparse value must have.
  Layout layout{};
  /// The value in f64 on the CPU, or an input's integers or flags.
  AnyTensor sample{};
  /// Whether a gradient flows to or through it.
  bool learns = false;
  /// Whether backward starts here too, with `probe` as the gradient of its values.
  bool is_result = false;
  Tensor probe{};
  /// Of an input, or else of the probe.
  Memory memory = Memory::contiguous;
};

/// One for each node.
using Values = std::vector<AnyTensor>;

struct Graph {
  /// The inputs on a device, the floating ones in its type. The other values are undefined.
  Values inputs(Options options) const;
  /// Fills in the other values.
  Values run(Values values) const;
  /// The same on dense tensors, with each node's twin.
  Values run_twin(Values values, Rounding rounded) const;
  /// One node as a graph of its own: an input for each operand, then the node.
  Graph only(int id) const;

  /// Every node that draws random numbers starts from it.
  uint64_t seed = 0;
  DType dtype = DType::f64;
  KernelChoice kernels{};
  bool deterministic = false;
  std::vector<Node> nodes{};
};

Operands operands_of(const Node& node, const Values& values);

/// With the grid row by row, such as "#./.#", if it is small.
std::string describe(const Layout& layout);
/// Type, shape, strides and layout.
std::string describe(const AnyTensor& x);
/// A line for each node.
std::string describe(const Graph& graph);

}  // namespace blksprs::testing::graphs
