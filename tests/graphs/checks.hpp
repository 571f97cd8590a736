// The checks of a graph. Each throws at the first disagreement, and says what it was.
#pragma once

#include "graphs/graph.hpp"

namespace blksprs::testing::graphs {

struct Tally {
  int64_t comparisons = 0;
  /// Those that passed only once their bound had grown with their measured condition number.
  int64_t ill_conditioned = 0;
};

/// Each node on `options`, against its twin on the same operands, already rounded: the result, its
/// layout and padding, and the gradients. Errors do not add up, and both see the same ties.
void check_each_node(const Graph& graph, Options options, Tally& tally);

/// The whole graph in f64 against its twin, and its gradients against finite differences.
void check_whole_graph(const Graph& graph, Device device, Tally& tally);

}  // namespace blksprs::testing::graphs
