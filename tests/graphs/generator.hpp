#pragma once

#include "graphs/graph.hpp"

namespace blksprs::testing::graphs {

/// Fills an empty graph with the nodes that its seed gives. If an op throws, it is the last node.
void generate(Graph& graph, Device device);

}  // namespace blksprs::testing::graphs
