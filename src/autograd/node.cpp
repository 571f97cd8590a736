#include "autograd/node.hpp"

#include <atomic>

#include "autograd/captured_gradients.hpp"
#include "core/kernels/backend.hpp"
#include "core/kernels/sparse/blocks.hpp"
#include "core/layout/layout_impl.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/host_memory.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/handle_access.hpp"

namespace blksprs {
namespace {

std::atomic<int64_t> nodes_made = 0;

/// What keeps other nodes alive: a closure can, by capturing a tensor that is not Saved.
struct Remains {
  std::vector<Edge> inputs;
  Closure closure;
};

/// The work list of the outermost ~Node on this thread.
thread_local std::vector<Remains>* remains_to_free = nullptr;

}  // namespace

Node::Node() : order(++nodes_made) {
  if (order % 1024 == 0 && !has_spare_host_memory())
    fail_host_memory("attach_gradient",
                     "a longer graph of ops, which only backward, detach or NoGrad ends,");
}

Node::~Node() {
  Remains own{std::move(inputs), std::move(closure)};
  if (remains_to_free != nullptr) {
    remains_to_free->push_back(std::move(own));
    return;
  }
  std::vector<Remains> pending;
  remains_to_free = &pending;
  own = {};
  while (!pending.empty()) {
    const Remains next = std::move(pending.back());
    pending.pop_back();
  }
  remains_to_free = nullptr;
}

int64_t next_node_order() { return nodes_made + 1; }

std::mutex& collected_gradients_mutex() {
  static std::mutex mutex;
  return mutex;
}

Edge edge_of(const Tensor& tensor) {
  const auto& impl = detail::Access::pointer(tensor);
  return impl && impl->node ? Edge{impl->node, impl->slot} : Edge();
}

Slot& slot_of(const Tensor& tensor) { return impl_of(tensor).node->slots[impl_of(tensor).slot]; }

void replace_gradient(const Tensor& leaf, Tensor grad) {
  CapturedGradients::note(impl_of(leaf).node, CapturedGradients::Use::drop);
  const std::lock_guard lock(collected_gradients_mutex());
  slot_of(leaf).grad = std::move(grad);
}

bool is_leaf(const Tensor& tensor) { return tensor.requires_grad() && slot_of(tensor).collects; }

BlksprsTensor sparse_over(const Layout& layout, const Tensor& values) {
  // Written only once, so that threads can share a sparse leaf.
  if (values.requires_grad() && impl_of(layout).is_ragged() &&
      !slot_of(values).padded_layout.defined()) {
    slot_of(values).padded_layout = layout;
  }
  return detail::Access::pair(layout, values);
}

AnyTensor same_kind(const AnyTensor& like, const Tensor& values) {
  if (!like.is_sparse()) return values;
  return sparse_over(like.sparse().layout(), values);
}

Tensor& Tensor::set_requires_grad(bool wanted) & {
  auto& impl = impl_of(*this);
  if (wanted == requires_grad()) return *this;
  if (wanted) {
    check_floating("set_requires_grad", "the tensor", *this);
    impl.node = std::make_shared<Node>();
    impl.node->slots.push_back({impl.shape, impl.dtype, impl.device, {}, true});
  } else if (is_leaf(*this)) {
    slot_of(*this).collects = false;
    impl.node = nullptr;
  } else {
    fail("set_requires_grad", "expected a leaf, got the result of an op; use detach()");
  }
  impl.slot = 0;
  return *this;
}

Tensor Tensor::grad() const {
  if (!impl_of(*this).node) return {};
  CapturedGradients::note(impl_->node, CapturedGradients::Use::read);
  const std::lock_guard lock(collected_gradients_mutex());
  return slot_of(*this).grad;
}

void Tensor::set_grad(const Tensor& grad) {
  constexpr auto kOp = "set_grad";
  check_defined(kOp, "the tensor", *this);
  if (!grad.defined()) return zero_grad();
  if (!is_leaf(*this)) fail(kOp, "expected a leaf that requires a gradient");
  check_floating(kOp, "grad", grad);
  check_shape(kOp, "grad", grad, shape());
  const OpScope scope(kOp, grad);
  check_transfer(kOp, grad.device(), device());
  Slot& slot = slot_of(*this);
  Tensor copy = allocate_like(*this);
  copy_into(copy, grad);
  if (slot.padded_layout.defined())
    copy = backend(device()).blocks.zero_padding(copy, slot.padded_layout);
  replace_gradient(*this, std::move(copy));
}

void Tensor::zero_grad() {
  if (impl_of(*this).node) replace_gradient(*this, {});
}

}  // namespace blksprs
