#include "autograd/captured_gradients.hpp"

#include "core/runtime/fail.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs {
namespace {

thread_local CapturedGradients* watching = nullptr;

Slot& only_slot(const std::shared_ptr<Node>& leaf) { return leaf->slots.front(); }

/// Gives the leaf memory that holds, as a replay begins, its gradient of the moment or zeros.
void stand_in(ReplaySetup& setup, const std::shared_ptr<Node>& leaf) {
  Slot& slot = only_slot(leaf);
  slot.grad = setup.allocate_outside(slot.shape, slot.dtype);
  setup.before_each_replay([leaf, memory = slot.grad] {
    const Tensor& grad = only_slot(leaf).grad;
    grad.defined() ? copy_into(memory, grad) : fill(memory, 0);
  });
}

void require_same_presence(ReplaySetup& setup, const std::shared_ptr<Node>& leaf) {
  setup.require([leaf, had_one = only_slot(leaf).grad.defined()] {
    if (only_slot(leaf).grad.defined() == had_one) return;
    fail("CapturedStep",
         "the step reads the gradient of a tensor of shape {}, which had {} when it "
         "was captured and has {} now",
         only_slot(leaf).shape, had_one ? "one" : "none", had_one ? "none" : "one");
  });
}

}  // namespace

void CapturedGradients::note(const std::shared_ptr<Node>& node, Use use) {
  if (watching == nullptr || node->order >= watching->first_new_order_ || !node->inputs.empty())
    return;
  const auto [entry, is_first] = watching->leaves_.try_emplace(node);
  if (!is_first || use == Use::drop) return;
  ReplaySetup& setup = *ReplaySetup::current();
  const Tensor& before = entry->second.before = only_slot(node).grad;
  if (use == Use::read) require_same_presence(setup, node);
  if (use == Use::add || before.defined()) stand_in(setup, node);
}

void CapturedGradients::record(const std::function<void()>& step) {
  first_new_order_ = next_node_order();
  watching = this;
  try {
    step();
  } catch (...) {
    put_back();
    throw;
  }
  put_back();
}

void CapturedGradients::put_back() {
  watching = nullptr;
  for (auto& [leaf, handles] : leaves_)
    handles.after = std::exchange(only_slot(leaf).grad, std::move(handles.before));
}

void CapturedGradients::publish() const {
  for (const auto& [leaf, handles] : leaves_) only_slot(leaf).grad = handles.after;
}

}  // namespace blksprs
