// The backward pass. A node is always newer than those behind it, so visiting the newest pending
// node first is a topological order that needs no walk beforehand.
#include "autograd/backward.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "autograd/anomaly.hpp"
#include "autograd/captured_gradients.hpp"
#include "core/kernels/backend.hpp"
#include "core/kernels/sparse/blocks.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/overloaded.hpp"
#include "core/runtime/settings.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs {
namespace {

/// total += addend, in memory that nothing else can see.
void accumulate(Tensor& total, Tensor addend) {
  if (!total.defined()) {
    total = std::move(addend);
    return;
  }
  const OpScope scope("accumulate", total, addend);
  const auto reusable = [](const Tensor& x) { return is_sole_owner(x) && x.is_contiguous(); };
  const Tensor sum = reusable(total) ? total : reusable(addend) ? addend : allocate_like(total);
  apply(ElementOp::add, sum.dtype(), sum, {total, addend});
  total = sum;
}

/// The same for a window of `total`, which is like `slot` and starts as zeros.
void accumulate_within(Tensor& total, const Tensor& addend, const Slot& slot,
                       const Window& window) {
  const OpScope scope("accumulate", addend);
  const bool is_new = !total.defined();
  if (is_new) total = filled(slot.shape, 0, slot.dtype, slot.device);
  if (!is_sole_owner(total) || !total.is_contiguous()) total = copy_of(total, slot.dtype);
  const Tensor part = slice_view(total, window.axis, window.first, addend.size(window.axis));
  is_new ? copy_into(part, addend) : apply(ElementOp::add, slot.dtype, part, {part, addend});
}

ThreadSettings closure_settings() {
  ThreadSettings settings = thread_settings();
  settings.records_graph = false;
  settings.autocast.reset();
  settings.results_are_final = false;  // only what a closure returns is checked for NaN
  return settings;
}

class BackwardPass {
 public:
  /// Receives each finished gradient, before the node's closure does.
  using Observer = std::function<void(const Edge&, const Tensor&)>;

  using FirstUses = std::map<const Node*, int64_t>;

  /// Sends `grad` back from `result`; an undefined one stands for 1. The pass stops at nodes whose
  /// order is below `oldest`. A leaf among the `early` ones is visited right after its first use.
  static void run(std::string_view op, const Tensor& result, const Tensor& grad,
                  const Observer& observe, int64_t oldest = 0, const FirstUses* early = nullptr) {
    check_defined(op, "the tensor", result);
    if (!result.requires_grad()) {
      fail(op, "the tensor is in no graph: no input required a gradient, or NoGrad was on");
    }
    if (grad.defined()) {
      check_shape(op, "grad", grad, result.shape());
      check_device(op, "grad", grad, result.device());
    } else if (result.numel() != 1) {
      fail(op, "expected a scalar or a gradient for it, got shape {} alone", result.shape());
    }
    const SettingsScope settings(closure_settings());
    BackwardPass pass;
    pass.early_ = early;
    pass.send({"the caller"}, edge_of(result),
              grad.defined() ? grad.detach()
                             : filled(result.shape(), 1, result.dtype(), result.device()));
    while (!pass.pending_.empty() && pass.pending_.rbegin()->first.first >= oldest)
      pass.visit_newest(observe);
    for (const auto& [order, beyond] : pass.pending_) {
      for (int slot = 0; slot < std::ssize(beyond.grads); ++slot)
        observe({beyond.node, slot}, beyond.grads[slot]);
    }
  }

 private:
  struct Pending {
    std::shared_ptr<Node> node;
    std::vector<Tensor> grads;
  };

  /// The largest comes next.
  using Turn = std::pair<int64_t, int64_t>;

  Turn turn_of(const Node& node) const {
    const bool is_early = early_ != nullptr && early_->contains(&node);
    return is_early ? Turn(early_->at(&node), -node.order) : Turn(node.order, 0);
  }

  void send(const OpCall& sender, const Edge& edge, Tensor grad,
            const std::optional<Window>& window = {}) {
    const Slot& slot = edge.node->slots[edge.slot];
    if (grad.dtype() != slot.dtype) grad = copy_of(grad, slot.dtype);
    if (grad.requires_grad()) grad = grad.detach();
    Pending& pending = pending_[turn_of(*edge.node)];
    pending.node = edge.node;
    pending.grads.resize(edge.node->slots.size());
    if (window) {
      accumulate_within(pending.grads[edge.slot], grad, slot, *window);
    } else {
      accumulate(pending.grads[edge.slot], std::move(grad));
    }
    check_gradient_for_nan(sender, pending.grads[edge.slot], slot);
  }

  void visit_newest(const Observer& observe) {
    auto [node, grads] = std::move(pending_.extract(std::prev(pending_.end())).mapped());
    const OpScope scope = OpScope::backward_of(node->made_by);
    scope.read(grads);
    for (int index = 0; index < std::ssize(grads); ++index) {
      const Slot& slot = node->slots[index];
      Tensor& grad = grads[index];
      if (!grad.defined() && !node->fills_unused) continue;
      if (!grad.defined()) {
        grad = filled(slot.shape, 0, slot.dtype, slot.device);
      } else if (slot.padded_layout.defined()) {
        grad = backend(slot.device).blocks.zero_padding(grad, slot.padded_layout);
      }
      observe({node, index}, grad);
    }
    if (node->inputs.empty()) return;

    std::vector<Tensor> found = call_closure(*node, std::move(grads));
    for (size_t input = 0; input < found.size(); ++input) {
      const Edge& edge = node->inputs[input];
      if (!edge.node || !found[input].defined()) continue;
      const Slot& slot = edge.node->slots[edge.slot];
      if ((!node->window && found[input].shape() != slot.shape) ||
          found[input].device() != slot.device) {
        fail("backward", "expected a closure's gradient for input {} to be {} on {}, got {} on {}",
             input, slot.shape, slot.device, found[input].shape(), found[input].device());
      }
      send(node->made_by, edge, std::move(found[input]), node->window);
    }
  }

  static std::vector<Tensor> call_closure(Node& node, std::vector<Tensor>&& incoming) {
    // Both end with this call, which frees what was saved and lets the gradients be reused.
    const std::vector<Tensor> grads = std::move(incoming);
    const Closure closure = node.reusable ? node.closure : std::exchange(node.closure, {});
    std::vector<Tensor> found = std::visit(
        Overloaded{[](std::monostate) -> std::vector<Tensor> {
                     fail(
                         "backward",
                         "this graph was freed by an earlier backward pass; run the forward again");
                   },
                   [&](const GradientClosure<Tensor, Tensor>& of_one) { return of_one(grads[0]); },
                   [&](const GradientClosure<std::vector<Tensor>, Tensor>& of_all) {
                     return of_all(grads);
                   }},
        closure);
    if (found.size() != node.inputs.size()) {
      fail("backward", "expected a closure to return {} gradients, one for each input, got {}",
           node.inputs.size(), found.size());
    }
    return found;
  }

  std::map<Turn, Pending> pending_;
  const FirstUses* early_ = nullptr;
};

/// A gradient to hand to the caller, who may write to it.
Tensor owned(Tensor grad) {
  if (is_sole_owner(grad) && grad.is_contiguous()) return grad;
  return copy_of(grad, grad.dtype());
}

/// `take` gets the gradients of the `early` leaves, which do not collect them.
void backward_into_leaves(const Tensor& result, const Tensor& grad,
                          const BackwardPass::FirstUses* early = nullptr,
                          const BackwardPass::Observer& take = {}) {
  // Leaves change only after every closure has run, so that an exception leaves them as they were.
  std::vector<std::pair<Edge, Tensor>> arrived;
  const auto observe = [&](const Edge& edge, const Tensor& found) {
    if (early != nullptr && early->contains(edge.node.get())) return take(edge, found);
    if (edge.node->slots[edge.slot].collects) arrived.emplace_back(edge, found);
  };
  BackwardPass::run("backward", result, grad, observe, 0, early);
  const std::lock_guard lock(collected_gradients_mutex());
  for (auto& [edge, found] : arrived) {
    CapturedGradients::note(edge.node, CapturedGradients::Use::add);
    Tensor& total = edge.node->slots[edge.slot].grad;
    accumulate(total, total.defined() ? std::move(found) : owned(std::move(found)));
  }
}

}  // namespace

std::vector<Tensor> gradients_at(const std::vector<Edge>& edges, int64_t oldest,
                                 const Tensor& result, const Tensor& grad) {
  std::multimap<std::pair<const Node*, int>, size_t> wanted;
  for (size_t n = 0; n < edges.size(); ++n)
    wanted.emplace(std::pair(edges[n].node.get(), edges[n].slot), n);
  std::vector<Tensor> grads(edges.size());
  const auto keep = [&](const Edge& edge, const Tensor& found) {
    const auto [first, last] = wanted.equal_range({edge.node.get(), edge.slot});
    std::for_each(first, last, [&](const auto& entry) { grads[entry.second] = found; });
  };
  BackwardPass::run("gradients", result, grad, keep, oldest);
  return grads;
}

EarlyLeaves::EarlyLeaves(Tensor result, const std::vector<Tensor>& leaves)
    : result_(std::move(result)) {
  for (const Tensor& leaf : leaves) leaves_.push_back(edge_of(leaf).node.get());
  const std::set wanted(leaves_.begin(), leaves_.end());
  // Users are met from the newest to the oldest.
  std::map<int64_t, const Node*> pending;
  const auto meet = [&](const Edge& edge, int64_t user) {
    if (edge.node) pending[edge.node->order] = edge.node.get();
    if (wanted.contains(edge.node.get())) first_uses_[edge.node.get()] = user;
  };
  for (meet(edge_of(result_), next_node_order()); !pending.empty();) {
    const Node& node = *pending.extract(std::prev(pending.end())).mapped();
    for (const Edge& edge : node.inputs) meet(edge, node.order);
  }
}

bool EarlyLeaves::reaches(size_t n) const { return first_uses_.contains(leaves_[n]); }

void EarlyLeaves::run(const std::function<void(size_t, const Tensor&)>& take) const {
  std::map<const Node*, size_t> numbers;
  for (size_t n = 0; n < leaves_.size(); ++n) numbers[leaves_[n]] = n;
  backward_into_leaves(result_, {}, &first_uses_, [&](const Edge& edge, const Tensor& grad) {
    take(numbers.at(edge.node.get()), grad);
  });
}

void Tensor::backward() const { backward_into_leaves(*this, {}); }

void Tensor::backward(const Tensor& grad) const {
  check_floating("backward", "grad", grad);
  backward_into_leaves(*this, grad);
}

std::vector<Tensor> gradients(const Tensor& result, const std::vector<Tensor>& inputs,
                              const Tensor& grad) {
  std::vector<Edge> edges;
  for (size_t n = 0; n < inputs.size(); ++n) {
    if (!inputs[n].requires_grad()) fail("gradients", "input {} requires no gradient", n);
    edges.push_back(edge_of(inputs[n]));
  }
  std::vector<Tensor> grads = gradients_at(edges, 0, result, grad);
  for (size_t n = 0; n < inputs.size(); ++n) {
    grads[n] = grads[n].defined() ? owned(std::move(grads[n])) : zeros_like(inputs[n]);
  }
  return grads;
}

}  // namespace blksprs
