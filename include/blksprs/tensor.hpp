#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <new>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "blksprs/error.hpp"
#include "blksprs/options.hpp"
#include "blksprs/shape.hpp"

#pragma GCC visibility push(default)

/// The tensors, the ops and automatic differentiation.
namespace blksprs {

/// @defgroup tensors Dense tensors
/// A dense tensor stores every one of its elements. These types describe and hold one.
/// @{

namespace detail {
struct [[gnu::visibility("hidden")]] TensorImpl;
struct [[gnu::visibility("hidden")]] Access;

/// The type in which host values of type T pass to and from the library.
template <class T>
using Carrier = std::conditional_t<dtype_of<T>().has_value() && !std::is_same_v<T, bool>, T,
                                   std::conditional_t<std::is_integral_v<T>, int64_t, double>>;

/// Any pointer, and whether it may be written through.
struct Blob {
  Blob(void* pointer) : data(pointer), writable(true) {}
  Blob(const void* pointer) : data(const_cast<void*>(pointer)), writable(false) {}
  Blob(std::nullptr_t) : data(nullptr), writable(true) {}
  void* data;
  bool writable;
};
}  // namespace detail

class Operand;

namespace detail {
/// Makes an op a template, so that a program's own function of the same name wins over it.
struct Yields {};
}  // namespace detail

/// A dense array with any number of axes, up to 12, on the CPU or a GPU.
///
/// Copying a Tensor copies a handle, so both copies are the same tensor. A *view* is another tensor
/// over the same memory, and `clone` copies the elements.
class Tensor {
 public:
  /// Makes an undefined tensor, which stands for "none".
  Tensor() = default;
  /// Makes another handle to the same tensor.
  Tensor(const Tensor&) = default;
  /// Takes over a handle, and leaves it undefined.
  Tensor(Tensor&&) noexcept = default;
  /// Frees the memory if no other tensor uses it.
  ~Tensor() = default;

  /// Points a named handle to another tensor. No element changes.
  Tensor& operator=(const Tensor&) & = default;
  /// Points a named handle to another tensor, and leaves that handle undefined.
  Tensor& operator=(Tensor&&) & noexcept = default;
  /// Writes through a temporary handle under the rules of `copy_`, as in `x[0] = y` or
  /// `p.grad() = g`. Throws if the temporary is undefined, or if it is a copy that no other tensor
  /// would show.
  Tensor operator=(const Tensor& source) &&;  // NOLINT(misc-unconventional-assign-operator)
  /// Fills a temporary view in the same way, as in `x[0] = 1`.
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Tensor operator=(T number) && {  // NOLINT(misc-unconventional-assign-operator)
    return assign_number(number);
  }

  /// Makes a tensor with uninitialised memory, for a kernel to fill.
  static Tensor empty(const Shape& shape, Options options = {});
  /// Makes a tensor of zeros.
  static Tensor zeros(const Shape& shape, Options options = {});
  /// Makes a tensor of ones.
  static Tensor ones(const Shape& shape, Options options = {});
  /// Makes a tensor with `value` in every element.
  static Tensor full(const Shape& shape, double value, Options options = {});
  /// Draws standard normal values. A seed gives the same ones on every device, up to rounding.
  static Tensor randn(const Shape& shape, Options options = {});
  /// Draws uniform values in [0, 1), and then rounds them to the element type.
  static Tensor rand(const Shape& shape, Options options = {});
  /// Makes the vector 0, 1, ..., count - 1.
  static Tensor arange(int64_t count, Options options = {});

  /// Copies `values`, which are in row-major order, and converts them to `options.dtype`.
  template <class T = double>
  static Tensor from_vector(const std::vector<T>& values, const Shape& shape,
                            Options options = {}) {
    using Carrier = detail::Carrier<T>;
    if constexpr (std::is_same_v<T, Carrier>) {
      return from_host(values.data(), values.size(), *detail::dtype_of<T>(), shape, options);
    } else {
      try {
        return from_vector(std::vector<Carrier>(values.begin(), values.end()), shape, options);
      } catch (const std::bad_alloc&) {
        fail_to_hold("Tensor::from_vector", values.size() * sizeof(Carrier));
      }
    }
  }

  /// Wraps your memory at the pointer `data`, without a copy. Strides count elements, and empty
  /// strides mean row-major order. `release` runs when the last tensor that uses the memory is
  /// gone. If the data is const, in-place ops throw.
  static Tensor from_blob(detail::Blob data, const Shape& shape, const Shape& strides,
                          Options options, std::function<void()> release = {});
  /// Wraps your memory in row-major order. This is a template so that `{}` for the strides picks
  /// the form that takes strides.
  template <class = void>
  static Tensor from_blob(detail::Blob data, const Shape& shape, Options options = {},
                          std::function<void()> release = {}) {
    return from_blob(data, shape, Shape(), options, std::move(release));
  }

  /// Whether this is a tensor at all; a default-constructed one is not.
  bool defined() const { return impl_ != nullptr; }
  /// The extent of each axis.
  const Shape& shape() const&;
  /// The extent of each axis, as a copy that outlives a temporary tensor.
  Shape shape() const&& { return shape(); }
  /// For each axis, how many elements apart its neighbouring entries lie in memory.
  const Shape& strides() const&;
  /// The strides, as a copy that outlives a temporary tensor.
  Shape strides() const&& { return strides(); }
  /// The number of axes.
  int dim() const { return static_cast<int>(shape().size()); }
  /// The extent of one axis. A negative `dim` counts from the end.
  int64_t size(int dim) const;
  /// The number of elements.
  int64_t numel() const { return shape().numel(); }
  /// The type of the elements.
  DType dtype() const;
  /// The device that holds the elements.
  Device device() const;
  /// The type and device, for making a tensor like this one. `requires_grad` is off.
  Options options() const { return {.dtype = dtype(), .device = device()}; }
  /// Whether the elements lie in row-major order, without gaps.
  bool is_contiguous() const;
  /// Whether in-place ops may change it. They may not if it wraps const data.
  bool is_writable() const;

  /// Copies the elements from any device in row-major order, converted to T. Waits for the GPU.
  template <class T>
  std::vector<T> to_vector() const {
    using Carrier = detail::Carrier<T>;
    try {
      std::vector<Carrier> values(static_cast<size_t>(numel()));
      to_host(values.data(), *detail::dtype_of<Carrier>());
      if constexpr (std::is_same_v<T, Carrier>) {
        return values;
      } else {
        return std::vector<T>(values.begin(), values.end());
      }
    } catch (const std::bad_alloc&) {
      fail_to_hold("to_vector", static_cast<size_t>(numel()) * sizeof(Carrier));
    }
  }
  /// Reads the only element, converted to T. Waits for the GPU.
  template <class T>
  T item() const {
    check_one_element();
    return to_vector<T>().front();
  }
  /// The address of the first element, on the tensor's device. T must be void or match the element
  /// type. For f16 and bf16, any type of two bytes will do.
  template <class T>
  T* data() const {
    if constexpr (std::is_void_v<T>) {
      return address();
    } else {
      check_element_type(detail::dtype_of<std::remove_cv_t<T>>(), sizeof(T));
      return static_cast<T*>(address());
    }
  }

  /// Overwrites the elements with those of `source`, which may be on any device and is broadcast
  /// and converted. In-place ops are never recorded for backward, so outside NoGrad they throw if
  /// either side requires a gradient.
  Tensor& copy_(const Tensor& source) &;
  /// Overwrites a temporary view, as in `x[0].copy_(y)`.
  Tensor copy_(const Tensor& source) && { return copy_(source); }
  /// Overwrites every element with `value`, under the rules of `copy_`.
  Tensor& fill_(double value) &;
  /// Fills a temporary view, as in `x[0].fill_(1)`.
  Tensor fill_(double value) && { return fill_(value); }
  /// Overwrites the entries along `dim` that the vector `index` names with those of `source`, under
  /// the rules of `copy_` and of `scatter`.
  Tensor& index_copy_(int dim, const Tensor& index, const Tensor& source) &;
  /// The same in a temporary view, as in `cache[0].index_copy_(0, positions, keys)`.
  Tensor index_copy_(int dim, const Tensor& index, const Tensor& source) && {
    return index_copy_(dim, index, source);
  }

  /// Copies the tensor to `device`, or returns it as it is if it is there already.
  [[nodiscard]] Tensor to(Device device) const;
  /// Converts the elements to `dtype`, or returns the tensor as it is if it has that type.
  [[nodiscard]] Tensor to(DType dtype) const;
  /// Copies the tensor into row-major order, or returns it as it is if it is in that order.
  [[nodiscard]] Tensor contiguous() const;
  /// Makes a contiguous copy, through which gradients flow.
  Tensor clone() const;
  /// Makes a view through which no gradient flows.
  [[nodiscard]] Tensor detach() const;

  /// Gives the elements another shape: as a view if the strides allow it, and otherwise as a copy.
  /// One extent may be -1, and is then worked out from the others.
  Tensor reshape(const Shape& shape) const;
  /// Merges the axes from `first` to `last` into one, as `reshape` would.
  Tensor flatten(int first = 0, int last = -1) const;
  /// A view that repeats axes of extent 1 and may add leading axes. An extent of -1 stays as it is.
  Tensor expand(const Shape& shape) const;
  /// A view with two axes swapped.
  Tensor transpose(int first, int second) const;
  /// A view whose axis i is this tensor's axis `dims[i]`.
  Tensor permute(const std::vector<int>& dims) const;
  /// A view of the indices from `begin` up to but excluding `end`, along `dim`. As in Python,
  /// negative bounds count from the end, and both bounds are clamped to the axis.
  Tensor slice(int dim, int64_t begin, int64_t end) const;
  /// A view of one index along `dim`, without that axis.
  Tensor select(int dim, int64_t index) const;
  /// A view of one index along the first axis, without that axis.
  Tensor operator[](int64_t index) const { return select(0, index); }
  /// A view with a new axis of extent 1 at `dim`.
  Tensor unsqueeze(int dim) const;
  /// A view without the axis `dim`, of extent 1.
  Tensor squeeze(int dim) const;

  /// Whether gradients flow to or through this tensor.
  bool requires_grad() const;
  /// Makes this tensor a *leaf*, which collects its gradient in `grad()`. With false it stops
  /// collecting.
  Tensor& set_requires_grad(bool wanted = true) &;
  /// Makes a temporary tensor a leaf, as in `Tensor::ones({2}).set_requires_grad()`.
  Tensor set_requires_grad(bool wanted = true) && { return set_requires_grad(wanted); }
  /// The gradient that a leaf has collected. It is undefined until a backward pass reaches the
  /// leaf.
  Tensor grad() const;
  /// Gives a leaf a copy of `grad`, in its own type and on its own device, as its collected
  /// gradient. The shapes must be equal. An undefined `grad` drops the gradient.
  void set_grad(const Tensor& grad);
  /// Drops the collected gradient.
  void zero_grad();
  /// Differentiates this one-element tensor, and adds the result to the `grad()` of every leaf that
  /// it depends on. This frees the graph of recorded ops.
  void backward() const;
  /// Runs backward from a tensor of any shape. `grad` is the gradient with respect to this tensor.
  void backward(const Tensor& grad) const;

  /// Calls `empty` with only a Device or a DType as its options.
  static Tensor empty(const Shape& shape, detail::SingleOption auto option) {
    return empty(shape, detail::as_options(option));
  }
  /// Calls `zeros` with only a Device or a DType as its options.
  static Tensor zeros(const Shape& shape, detail::SingleOption auto option) {
    return zeros(shape, detail::as_options(option));
  }
  /// Calls `ones` with only a Device or a DType as its options.
  static Tensor ones(const Shape& shape, detail::SingleOption auto option) {
    return ones(shape, detail::as_options(option));
  }
  /// Calls `full` with only a Device or a DType as its options.
  static Tensor full(const Shape& shape, double value, detail::SingleOption auto option) {
    return full(shape, value, detail::as_options(option));
  }
  /// Calls `randn` with only a Device or a DType as its options.
  static Tensor randn(const Shape& shape, detail::SingleOption auto option) {
    return randn(shape, detail::as_options(option));
  }
  /// Calls `rand` with only a Device or a DType as its options.
  static Tensor rand(const Shape& shape, detail::SingleOption auto option) {
    return rand(shape, detail::as_options(option));
  }
  /// Calls `arange` with only a Device or a DType as its options.
  static Tensor arange(int64_t count, detail::SingleOption auto option) {
    return arange(count, detail::as_options(option));
  }
  /// Calls `from_vector` with only a Device or a DType as its options.
  template <class T = double>
  static Tensor from_vector(const std::vector<T>& values, const Shape& shape,
                            detail::SingleOption auto option) {
    return from_vector(values, shape, detail::as_options(option));
  }
  /// Calls `from_blob` with strides, and only a Device or a DType as its options.
  static Tensor from_blob(detail::Blob data, const Shape& shape, const Shape& strides,
                          detail::SingleOption auto option, std::function<void()> release = {}) {
    return from_blob(data, shape, strides, detail::as_options(option), std::move(release));
  }
  /// Calls the row-major `from_blob` with only a Device or a DType as its options.
  static Tensor from_blob(detail::Blob data, const Shape& shape, detail::SingleOption auto option,
                          std::function<void()> release = {}) {
    return from_blob(data, shape, Shape(), option, std::move(release));
  }

 private:
  friend struct detail::Access;

  static Tensor from_host(const void* values, size_t count, DType dtype, const Shape& shape,
                          Options options);
  void to_host(void* values, DType dtype) const;
  [[noreturn]] static void fail_to_hold(const char* op, size_t bytes);
  void* address() const;
  Tensor& assign_number(const Operand& number);
  void check_one_element() const;
  void check_element_type(std::optional<DType> dtype, size_t bytes) const;

  std::shared_ptr<detail::TensorImpl> impl_;
};

/// Prints the shape, type, device and elements, leaving out the middle of long axes.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

/// An argument of an elementwise op that may be a tensor or a plain number. Both convert to it
/// implicitly.
class Operand {
 public:
  /// Holds a tensor.
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  /// Holds a number of any arithmetic type.
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Operand(T number) : number_(static_cast<double>(number)), is_number_(true) {
    if constexpr (std::is_integral_v<T>) {
      if (std::in_range<int64_t>(+number)) integer_ = static_cast<int64_t>(number);
    }
  }

  /// Whether it holds a number rather than a tensor.
  bool is_number() const { return is_number_; }
  /// The number, or 0 if it holds a tensor.
  double number() const { return number_; }
  /// The number, if it came as an integer that i64 holds. A double would round it beyond 2^53.
  std::optional<int64_t> integer() const { return integer_; }
  /// The tensor, which is undefined if it holds a number.
  const Tensor& tensor() const& { return tensor_; }
  /// The tensor, as a handle that outlives a temporary operand.
  Tensor tensor() const&& { return tensor_; }

 private:
  Tensor tensor_;
  double number_ = 0;
  std::optional<int64_t> integer_;
  bool is_number_ = false;
};

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
