// Differential tests on random graphs. BLKSPRS_GRAPH_SEEDS=first-last, or one seed, picks them.
#include <cstdlib>
#include <iostream>
#include <optional>

#include "core/fail.hpp"
#include "graphs/checks.hpp"
#include "graphs/generator.hpp"

namespace blksprs::testing::graphs {
namespace {

struct Seeds {
  uint64_t first = 1;
  uint64_t last = 150;
};

Seeds chosen_seeds() {
  const char* chosen = std::getenv("BLKSPRS_GRAPH_SEEDS");
  if (chosen == nullptr) return {};
  const std::string text = chosen;
  const size_t dash = text.find('-');
  return {std::stoull(text), std::stoull(dash == std::string::npos ? text : text.substr(dash + 1))};
}

/// What is wrong with the graph of this seed, if anything, and the graph as text.
std::string failure_of(uint64_t seed, Device device, Tally& tally) {
  Graph graph{seed};
  try {
    generate(graph, device);
    std::optional<Enabled> deterministic;
    if (graph.deterministic) deterministic.emplace(set_deterministic);
    on_kernels({graph.kernels}, [&] { check_each_node(graph, {graph.dtype, device}, tally); });
    check_whole_graph(graph, device, tally);
    return "";
  } catch (const std::exception& error) {
    return formatted("{}\n{}", error.what(), describe(graph));
  }
}

DEVICE_TEST("random graphs agree with their dense twins and with finite differences") {
  const auto [first, last] = chosen_seeds();
  REQUIRE(first <= last);
  Tally tally;
  std::string failed;
  for (uint64_t seed = first; seed <= last; ++seed) {
    INFO("repeat it with BLKSPRS_GRAPH_SEEDS=", seed);  // printed after a crash too
    const std::string failure = failure_of(seed, device, tally);
    CHECK_MESSAGE(failure.empty(), failure);
    if (!failure.empty()) failed += formatted(" {}", seed);
  }
  std::cout << formatted(
      "{} graphs on {}: {} comparisons, {} ill-conditioned; seeds that failed:{}\n",
      last - first + 1, device, tally.comparisons, tally.ill_conditioned,
      failed.empty() ? " none" : failed);
}

}  // namespace
}  // namespace blksprs::testing::graphs
