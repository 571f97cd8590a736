#include "graphs/graph.hpp"

#include "core/runtime/fail.hpp"
#include "graphs/dense_forms.hpp"

namespace blksprs::testing::graphs {
namespace {

std::string describe_call(const Node& node) {
  std::string list;
  for (const int operand : node.operands) {
    list += list.empty() ? "" : ", ";
    list += operand == kAbsent ? "_" : formatted("%{}", operand);
  }
  return node.is_input() ? node.name : formatted("{} ({})", node.name, list);
}

}  // namespace

Operands operands_of(const Node& node, const Values& values) {
  Operands operands;
  for (const int id : node.operands)
    operands.list.push_back(id == kAbsent ? AnyTensor() : values[id]);
  return operands;
}

Values Graph::inputs(Options options) const {
  Values values(nodes.size());
  for (size_t id = 0; id < nodes.size(); ++id) {
    if (nodes[id].is_input()) values[id] = placed(nodes[id].sample, options, nodes[id].memory);
  }
  return values;
}

Values Graph::run(Values values) const {
  for (size_t id = 0; id < nodes.size(); ++id) {
    if (nodes[id].is_input()) continue;
    manual_seed(seed);
    values[id] = nodes[id].op(operands_of(nodes[id], values));
  }
  return values;
}

Values Graph::run_twin(Values values, Rounding rounded) const {
  for (size_t id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    if (!node.is_input()) {
      manual_seed(seed);
      values[id] = node.twin({operands_of(node, values).list, rounded});
    }
    if (!values[id].defined() || !is_floating(values[id].dtype())) continue;
    if (node.layout.defined()) values[id] = where(stored(node.layout), values[id].dense(), 0);
    values[id] = rounded(values[id].dense());
  }
  return values;
}

Graph Graph::only(int id) const {
  Graph part{seed, dtype, kernels, deterministic};
  Node node = nodes[id];
  node.is_result = true;
  for (int& operand : node.operands) {
    Node& input = part.nodes.emplace_back(Node{"input"});
    if (operand == kAbsent) continue;
    input.layout = nodes[operand].layout;
    input.learns = nodes[operand].learns;
    operand = static_cast<int>(part.nodes.size()) - 1;
  }
  part.nodes.push_back(node);
  return part;
}

std::string describe(const Layout& layout) {
  constexpr int64_t kMostDrawn = 100;
  std::string text = formatted("{} blocks of {} ", layout.block_count(), layout.block_size());
  const Tensor grid = layout.grid();
  if (grid.numel() > kMostDrawn) return text;
  int64_t drawn = 0;
  for (const bool present : grid.to_vector<bool>()) {
    if (drawn > 0 && drawn % grid.size(-1) == 0) text += '/';
    text += present ? '#' : '.';
    ++drawn;
  }
  return text;
}

std::string describe(const AnyTensor& x) {
  if (!x.defined()) return "none";
  return formatted("{} {}, strides {}{}", x.dtype(), x.shape(), x.values().strides(),
                   x.is_sparse() ? ", " + describe(x.sparse().layout()) : "");
}

std::string describe(const Graph& graph) {
  std::string text = formatted("  in {}, tile {}, mma.sync {}, deterministic {}\n", graph.dtype,
                               graph.kernels.tile, graph.kernels.mma_sync, graph.deterministic);
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    text += formatted("  %{} = {}: {}; {}{}{}{}\n", id, describe_call(node), describe(node.sample),
                      node.is_input() ? "" : "gradient ", to_string(node.memory),
                      node.learns ? ", learns" : "", node.is_result ? ", a result" : "");
  }
  return text;
}

}  // namespace blksprs::testing::graphs
