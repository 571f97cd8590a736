// Tensor's factories.
#include "core/kernels/dense/random.hpp"
#include "core/runtime/generator.hpp"
#include "core/runtime/replay_setup.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

struct BorrowedStorage : Storage {
  ~BorrowedStorage() override {
    if (release) release();
  }
  std::function<void()> release;
};

Tensor random_tensor(std::string_view op, const Shape& shape, Options options,
                     Distribution distribution) {
  const OpScope scope(op);
  if (!is_floating(options.dtype)) fail(op, "expected a floating type, got {}", options.dtype);
  if (options.device.is_cpu()) refuse_capture(op, "replays would not draw on the CPU");
  Tensor result = Tensor::empty(shape, options);
  backend(options.device).random.fill(result, distribution, next_random_stream(options.device));
  return result;
}

}  // namespace

Tensor Tensor::empty(const Shape& shape, Options options) {
  return allocate(shape, options.dtype, options.device).set_requires_grad(options.requires_grad);
}

Tensor Tensor::zeros(const Shape& shape, Options options) { return full(shape, 0, options); }
Tensor Tensor::ones(const Shape& shape, Options options) { return full(shape, 1, options); }

Tensor Tensor::full(const Shape& shape, double value, Options options) {
  const OpScope scope("Tensor::full");
  check_representable("Tensor::full", value, options.dtype);
  Tensor result = empty(shape, options);
  fill(result, value);
  return result;
}

Tensor Tensor::randn(const Shape& shape, Options options) {
  return random_tensor("Tensor::randn", shape, options, Distribution::normal);
}

Tensor Tensor::rand(const Shape& shape, Options options) {
  return random_tensor("Tensor::rand", shape, options, Distribution::uniform);
}

Tensor Tensor::arange(int64_t count, Options options) {
  const OpScope scope("Tensor::arange");
  check_extents("Tensor::arange", {count});
  return contiguous_as(counted(count, options.device), options.dtype)
      .set_requires_grad(options.requires_grad);
}

Tensor Tensor::from_host(const void* values, size_t count, DType dtype, const Shape& shape,
                         Options options) {
  constexpr auto kOp = "Tensor::from_vector";
  const OpScope scope(kOp);
  check_extents(kOp, shape);
  if (static_cast<int64_t>(count) != shape.numel()) {
    fail(kOp, "expected {} values for shape {}, got {}", shape.numel(), shape, count);
  }
  return contiguous_as(uploaded(values, shape, dtype, options.device), options.dtype)
      .set_requires_grad(options.requires_grad);
}

Tensor Tensor::from_blob(detail::Blob data, const Shape& shape, const Shape& strides,
                         Options options, std::function<void()> release) {
  constexpr auto kOp = "Tensor::from_blob";
  check_extents(kOp, shape);
  backend(options.device);  // throws if there is no such device
  Shape steps = strides.empty() ? contiguous_strides(shape) : strides;
  for (size_t axis = 0; axis < std::min(steps.size(), shape.size()); ++axis) {
    const bool is_never_taken = shape[axis] == 1 || shape.numel() == 0;
    if (is_never_taken) steps[axis] = std::max<int64_t>(steps[axis], 0);
  }
  if (steps.size() != shape.size() ||
      std::ranges::any_of(steps, [](int64_t step) { return step < 0; }))
    fail(kOp, "expected a stride of 0 or more for each axis of {}, got {}", shape, strides);
  if (data.data == nullptr && shape.numel() > 0) fail(kOp, "expected data, got a null pointer");
  if (reinterpret_cast<uintptr_t>(data.data) % element_size(options.dtype) != 0) {
    fail(kOp, "expected data aligned to its {}-byte elements", element_size(options.dtype));
  }
  const auto storage = std::make_shared<BorrowedStorage>();
  storage->data = static_cast<std::byte*>(data.data);
  storage->borrowed = true;
  storage->writable = data.writable;
  Tensor result = tensor_over(storage, shape, steps, options.dtype, options.device)
                      .set_requires_grad(options.requires_grad);
  storage->release = std::move(release);  // last, so that after an Error the caller still owns it
  return result;
}

}  // namespace blksprs
