// Running the library inside one of PyTorch's ops: on its tensors, its stream and its memory.
#include <atomic>

#include "autograd/backward.hpp"
#include "autograd/retracing.hpp"
#include "bindings.hpp"
#include "blksprs/arguments.hpp"
#include "blksprs/dlpack.hpp"
#include "core/kernels/backend.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/settings.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/lender.hpp"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs::python {
namespace {

/// A tensor of PyTorch's. Caches may keep it beyond the call, and free it on any thread.
class LentStorage : public Storage {
 public:
  LentStorage(nb::object tensor, const Shape& shape, nb::handle memory)
      : tensor_(std::move(tensor)), shape_(shape), memory_(memory) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    data = reinterpret_cast<std::byte*>(nb::cast<uintptr_t>(tensor_.attr("data_ptr")()));
  }

  ~LentStorage() override {
    const nb::handle tensor = tensor_.release();
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire lock;
    tensor.dec_ref();
  }

  /// PyTorch's tensor, made to view the memory so.
  nb::object as(const Shape& shape, const Shape& strides) const {
    if (shape == shape_ && strides == contiguous_strides(shape)) return tensor_;
    return tensor_.attr("as_strided_")(shape, strides);
  }

 private:
  void note_other_stream(uintptr_t key) override {
    if (last_other_stream_.exchange(key + 1) == key + 1) return;
    const nb::gil_scoped_acquire lock;
    memory_.attr("note_stream")(tensor_);
  }

  nb::object tensor_;
  Shape shape_;
  nb::handle memory_;
  std::atomic<uintptr_t> last_other_stream_ = 0;
};

/// `memory` is the device's `_runtime.Memory`, which is never freed.
class TorchLender : public Lender {
 public:
  TorchLender(Device device, nb::handle memory) : Lender(device), memory_(memory) {}

 private:
  std::shared_ptr<Storage> lend(const Shape& shape, DType dtype) const override {
    const nb::gil_scoped_acquire lock;
    const nb::object empty = memory_.attr("empty")[nb::int_(static_cast<int>(dtype))];
    return std::make_shared<LentStorage>(empty(*nb::cast(shape)), shape, memory_);
  }

  nb::handle memory_;
};

Device device_at(int gpu) { return gpu < 0 ? Device::cpu() : Device::cuda(gpu); }

CUstream_st* stream_at(uintptr_t address) {
  return reinterpret_cast<CUstream_st*>(address);  // NOLINT(performance-no-int-to-ptr)
}

nb::object within(int gpu, uintptr_t stream, nb::handle memory, const nb::callable& work) {
  const Device device = device_at(gpu);
  std::optional<StreamGuard> guard;
  if (!device.is_cpu()) {
    guard.emplace(stream_at(stream), device);
    const nb::gil_scoped_release unlocked;
    backend(device).runtime.catch_up(device);
  }
  const TorchLender lender(device, memory);
  return work();
}

Tensor borrowed(const nb::capsule& capsule, bool learns) {
  Tensor x = from_dlpack(static_cast<DLManagedTensor*>(capsule.data("dltensor")));
  PyCapsule_SetName(capsule.ptr(), "used_dltensor");  // so that it no longer frees the tensor
  return x.set_requires_grad(learns);
}

LentStorage* lent_storage(const Tensor& x) {
  return dynamic_cast<LentStorage*>(impl_of(x).storage.get());
}

bool lies_so(const Tensor& x, const Shape& strides) {
  for (int axis = 0; axis < x.dim(); ++axis) {
    if (x.size(axis) > 1 && x.strides()[axis] != strides[axis]) return false;
  }
  return x.data<void>() == impl_of(x).storage->data;
}

/// Of a dense tensor whose axes lie in `order`, the outermost first, or else in their own.
Shape strides_in(const Shape& order, const Shape& shape) {
  Shape strides = shape;
  int64_t step = 1;
  for (size_t n = shape.size(); n-- > 0;) {
    const size_t axis = order.size() == shape.size() ? order[n] : n;
    strides[axis] = std::exchange(step, step * std::max<int64_t>(shape[axis], 1));
  }
  return strides;
}

/// Gives up x for a tensor of PyTorch's. Only a result that is shared, or lies otherwise, is
/// copied.
nb::object taken(Tensor& x, const Shape& order) {
  const Shape strides = strides_in(order, x.shape());
  Tensor own = std::move(x);
  if (!is_sole_owner(own) || lent_storage(own) == nullptr || !lies_so(own, strides)) {
    const nb::gil_scoped_release unlocked;
    const Tensor copy = strided_view(allocate_like(own), own.shape(), strides);
    copy_into(copy, own);
    own = copy;
  }
  if (lent_storage(own) == nullptr)
    fail("blksprs_torch", "expected a result on the call's device, got one on {}", own.device());
  return lent_storage(own)->as(own.shape(), strides);
}

/// Runs `work` for its closures. Its first call has checked the indices.
nb::object retraced(const std::optional<std::vector<Tensor>>& results, const nb::callable& work) {
  const NoValidation unchecked;
  std::optional<Retracing> retracing;
  if (results) retracing.emplace(*results);
  return work();
}

std::vector<Tensor> gradients_of(const std::vector<Tensor>& results,
                                 const std::vector<std::optional<Tensor>>& grads,
                                 const std::vector<Tensor>& leaves) {
  std::vector<Tensor> incoming(results.size());
  for (size_t n = 0; n < results.size(); ++n) incoming[n] = grads.at(n).value_or(Tensor());
  std::vector<Edge> edges;
  edges.reserve(leaves.size());
  for (const Tensor& leaf : leaves) edges.push_back(edge_of(leaf));
  // The root and its gradient are on the CPU, where they cost no launch.
  const Tensor root =
      attach_gradient(Tensor::empty({}), results, [&](const Tensor&) { return incoming; });
  std::vector<Tensor> found =
      root.requires_grad() ? gradients_at(edges, 0, root, {}) : std::vector<Tensor>(leaves.size());
  for (size_t n = 0; n < found.size(); ++n) {
    if (!found[n].defined()) found[n] = Tensor::zeros(leaves[n].shape(), leaves[n].options());
  }
  return found;
}

}  // namespace

void bind_calls(nb::module_& module) {
  nb::enum_<DType>(module, "DType")
      .value("bool", DType::boolean)
      .value("int32", DType::i32)
      .value("int64", DType::i64)
      .value("float16", DType::f16)
      .value("bfloat16", DType::bf16)
      .value("float32", DType::f32)
      .value("float64", DType::f64);
  nb::class_<Device>(module, "Device").def(nb::new_(&device_at));
  const nb::class_<Tensor> tensor(module, "Tensor");

  module.def("within", &within);
  module.def("borrowed", &borrowed);
  module.def("taken", &taken, nb::arg(), nb::arg() = Shape());
  module.def("retraced", &retraced, nb::arg().none(), nb::arg());
  module.def("gradients", &gradients_of, Unlocked());
  module.def("set_validation",
             [](bool checks) { return std::exchange(thread_settings().validates, checks); });
  module.def("set_deterministic", &set_deterministic);
  module.def("set_thread_count", &set_thread_count);
  module.def("set_tf32", &set_tf32);
  module.def("set_autotuning", &set_autotuning);
  module.def("synchronize", &synchronize, Unlocked());
}

}  // namespace blksprs::python
