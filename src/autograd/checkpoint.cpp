// The first call is recorded only to find where its graph meets the older one. One node then stands
// for it, whose closure records it again and walks that graph.
#include "blksprs/checkpoint.hpp"

#include <set>

#include "autograd/backward.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/generator.hpp"
#include "core/runtime/settings.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/read_log.hpp"
#include "core/tensor/tensor_impl.hpp"

namespace blksprs {
namespace {

constexpr auto kCheckpointOp = "checkpoint";

/// The edges by which `result` depends on leaves, and on nodes whose order is below `oldest`.
std::vector<Edge> boundary_of(const Tensor& result, int64_t oldest) {
  std::vector<Edge> boundary;
  std::set<std::pair<const Node*, int>> seen;
  for (std::vector pending{edge_of(result)}; !pending.empty();) {
    const Edge edge = std::move(pending.back());
    pending.pop_back();
    if (!edge.node || !seen.emplace(edge.node.get(), edge.slot).second) continue;
    const std::vector<Edge>& inputs = edge.node->inputs;
    if (edge.node->order < oldest || inputs.empty()) {
      boundary.push_back(edge);
    } else {
      pending.insert(pending.end(), inputs.begin(), inputs.end());
    }
  }
  return boundary;
}

struct Recomputation {
  AnyTensor first_call() {
    const int64_t oldest = next_node_order();
    const RandomTape tape(RandomTape::Mode::record, random_streams);
    const ReadLog log(versions);
    AnyTensor result = compute();
    check_defined(kCheckpointOp, "f's result", result);
    boundary = boundary_of(result.values(), oldest);
    return result;
  }

  std::vector<Tensor> backward(const Tensor& grad) {
    versions.check();
    const int64_t oldest = next_node_order();
    return gradients_at(boundary, oldest, second_call(oldest, grad.shape()), grad);
  }

  Tensor second_call(int64_t oldest, const Shape& shape) {
    const SettingsScope as_at_first(settings.resumed_within(thread_settings()));
    const RandomTape tape(RandomTape::Mode::replay, random_streams);
    Tensor result = compute().values();
    if (!tape.is_at_end() || boundary_of(result, oldest) != boundary || result.shape() != shape) {
      fail(kCheckpointOp,
           "expected f to do in backward what it did before, but its shape, its random ops or the "
           "tensors that it uses differ; pass tensors as arguments, and not by reference");
    }
    return result;
  }

  std::function<AnyTensor()> compute;
  ThreadSettings settings = thread_settings();
  std::vector<RandomStream> random_streams{};
  Versions versions{};
  std::vector<Edge> boundary{};
};

}  // namespace

AnyTensor detail::checkpoint(std::function<AnyTensor()> compute) {
  if (!grad_enabled()) return compute();
  const auto again = std::make_shared<Recomputation>(Recomputation{std::move(compute)});
  AnyTensor first = again->first_call();
  if (again->boundary.empty()) return first;

  const Tensor result = first.values().detach();
  const auto node = std::make_shared<Node>();
  node->inputs = again->boundary;
  node->slots.push_back({result.shape(), result.dtype(), result.device()});
  node->closure = [again](const Tensor& grad) { return again->backward(grad); };
  impl_of(result).node = node;
  return same_kind(first, result);
}

}  // namespace blksprs
