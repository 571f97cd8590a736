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

namespace blksprs {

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

/// A dense, strided, N-dimensional array. Copies are handles to the same tensor.
class Tensor {
 public:
  /// An undefined tensor, which stands for "none".
  Tensor() = default;

  /// Uninitialised memory, for a kernel to fill.
  static Tensor empty(const Shape& shape, Options options = {});
  /// The same value everywhere.
  static Tensor zeros(const Shape& shape, Options options = {});
  static Tensor ones(const Shape& shape, Options options = {});
  static Tensor full(const Shape& shape, double value, Options options = {});
  /// Standard normal values. A seed gives the same ones on every device, up to rounding.
  static Tensor randn(const Shape& shape, Options options = {});
  /// Uniform values in [0, 1), then rounded to the type.
  static Tensor rand(const Shape& shape, Options options = {});
  /// 0, 1, ..., count - 1.
  static Tensor arange(int64_t count, Options options = {});

  /// Copies row-major `values`, converting them to `options.dtype`.
  template <class T = double>
  static Tensor from_vector(const std::vector<T>& values, const Shape& shape,
                            Options options = {}) {
    using Carrier = detail::Carrier<T>;
    if constexpr (std::is_same_v<T, Carrier>) {
      return from_host(values.data(), values.size(), *detail::dtype_of<T>(), shape, options);
    } else {
      return from_vector(std::vector<Carrier>(values.begin(), values.end()), shape, options);
    }
  }

  /// Wraps the caller's memory at `data`, without a copy. Strides count elements; none means
  /// row-major. `release` runs when the last tensor that uses the memory is gone. If the data is
  /// const, in-place ops throw.
  static Tensor from_blob(detail::Blob data, const Shape& shape, const Shape& strides,
                          Options options, std::function<void()> release = {});
  /// The same, row-major. It is a template so that `{}` for the strides picks the form above.
  template <class = void>
  static Tensor from_blob(detail::Blob data, const Shape& shape, Options options = {},
                          std::function<void()> release = {}) {
    return from_blob(data, shape, Shape(), options, std::move(release));
  }

  /// False for a default-constructed one.
  bool defined() const { return impl_ != nullptr; }
  /// The extent of each axis.
  const Shape& shape() const&;
  Shape shape() const&& { return shape(); }
  /// In elements.
  const Shape& strides() const&;
  Shape strides() const&& { return strides(); }
  /// The number of axes.
  int dim() const { return static_cast<int>(shape().size()); }
  /// The extent of one axis; a negative `dim` counts from the end.
  int64_t size(int dim) const;
  /// The number of elements.
  int64_t numel() const { return shape().numel(); }
  /// The elements' type, and where they live.
  DType dtype() const;
  Device device() const;
  /// The type and device, for making a tensor like this one; `requires_grad` is off.
  Options options() const { return {.dtype = dtype(), .device = device()}; }
  /// Whether the elements lie in row-major order, without gaps.
  bool is_contiguous() const;
  /// False for one that wraps const data.
  bool is_writable() const;

  /// The elements in row-major order, converted, from any device. Waits for the GPU.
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
      fail_to_hold_elements(sizeof(Carrier));
    }
  }
  /// The only element, converted. Waits for the GPU.
  template <class T>
  T item() const {
    check_one_element();
    return to_vector<T>().front();
  }
  /// The first element's address on the tensor's device. T is void or matches the type; for f16 and
  /// bf16 any type of two bytes does.
  template <class T>
  T* data() const {
    if constexpr (std::is_void_v<T>) {
      return address();
    } else {
      check_element_type(detail::dtype_of<std::remove_cv_t<T>>(), sizeof(T));
      return static_cast<T*>(address());
    }
  }

  /// Overwrites the elements with those of `source`, broadcast and converted, from any device.
  /// In-place ops are never recorded, so outside NoGrad they throw on a tensor in a graph.
  Tensor& copy_(const Tensor& source) &;
  Tensor copy_(const Tensor& source) && { return copy_(source); }
  /// The same with one number.
  Tensor& fill_(double value) &;
  Tensor fill_(double value) && { return fill_(value); }

  /// Each of these three returns the tensor itself if there is nothing to change.
  Tensor to(Device device) const;
  Tensor to(DType dtype) const;
  Tensor contiguous() const;
  /// A contiguous copy, through which gradients flow.
  Tensor clone() const;
  /// The same memory, outside any graph.
  Tensor detach() const;

  /// A view if the strides allow, else a copy. One extent may be -1.
  Tensor reshape(const Shape& shape) const;
  /// Merges the axes from `first` to `last` by `reshape`.
  Tensor flatten(int first = 0, int last = -1) const;
  /// A view that repeats axes of extent 1 and adds leading ones; -1 keeps an extent.
  Tensor expand(const Shape& shape) const;
  /// A view with two axes swapped.
  Tensor transpose(int first, int second) const;
  /// A view whose axis i is this tensor's axis `dims[i]`.
  Tensor permute(const std::vector<int>& dims) const;
  /// A view of [begin, end). Negative bounds count from the end; both are clamped, as in Python.
  Tensor slice(int dim, int64_t begin, int64_t end) const;
  /// A view of one index, without that axis.
  Tensor select(int dim, int64_t index) const;
  Tensor operator[](int64_t index) const { return select(0, index); }
  /// A view with an axis of extent 1 added or removed.
  Tensor unsqueeze(int dim) const;
  Tensor squeeze(int dim) const;

  /// Whether gradients flow to or through this tensor.
  bool requires_grad() const;
  /// Makes this tensor a leaf that collects gradients, or stops that.
  Tensor& set_requires_grad(bool wanted = true) &;
  Tensor set_requires_grad(bool wanted = true) && { return set_requires_grad(wanted); }
  /// The gradient that a leaf has collected; undefined until a backward pass reaches it.
  Tensor grad() const;
  /// Drops the collected gradient.
  void zero_grad();
  /// Adds this one-element tensor's gradient to every leaf behind it, and frees the graph.
  void backward() const;
  /// The same for any shape, given the gradient that arrives here.
  void backward(const Tensor& grad) const;

  // The factories above, with a Device or a DType in place of Options.
  static Tensor empty(const Shape& shape, detail::SingleOption auto option) {
    return empty(shape, detail::as_options(option));
  }
  static Tensor zeros(const Shape& shape, detail::SingleOption auto option) {
    return zeros(shape, detail::as_options(option));
  }
  static Tensor ones(const Shape& shape, detail::SingleOption auto option) {
    return ones(shape, detail::as_options(option));
  }
  static Tensor full(const Shape& shape, double value, detail::SingleOption auto option) {
    return full(shape, value, detail::as_options(option));
  }
  static Tensor randn(const Shape& shape, detail::SingleOption auto option) {
    return randn(shape, detail::as_options(option));
  }
  static Tensor rand(const Shape& shape, detail::SingleOption auto option) {
    return rand(shape, detail::as_options(option));
  }
  static Tensor arange(int64_t count, detail::SingleOption auto option) {
    return arange(count, detail::as_options(option));
  }
  template <class T = double>
  static Tensor from_vector(const std::vector<T>& values, const Shape& shape,
                            detail::SingleOption auto option) {
    return from_vector(values, shape, detail::as_options(option));
  }
  static Tensor from_blob(detail::Blob data, const Shape& shape, const Shape& strides,
                          detail::SingleOption auto option, std::function<void()> release = {}) {
    return from_blob(data, shape, strides, detail::as_options(option), std::move(release));
  }
  static Tensor from_blob(detail::Blob data, const Shape& shape, detail::SingleOption auto option,
                          std::function<void()> release = {}) {
    return from_blob(data, shape, Shape(), option, std::move(release));
  }

 private:
  friend struct detail::Access;

  static Tensor from_host(const void* values, size_t count, DType dtype, const Shape& shape,
                          Options options);
  void to_host(void* values, DType dtype) const;
  [[noreturn]] void fail_to_hold_elements(size_t bytes_each) const;
  void* address() const;
  void check_one_element() const;
  void check_element_type(std::optional<DType> dtype, size_t bytes) const;

  std::shared_ptr<detail::TensorImpl> impl_;
};

/// Prints the shape, type, device and elements, leaving out the middle of long axes.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

/// A tensor or a plain number, where an elementwise op takes either.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Operand(T number) : number_(static_cast<double>(number)), is_number_(true) {
    if constexpr (std::is_integral_v<T>) {
      if (std::in_range<int64_t>(+number)) integer_ = static_cast<int64_t>(number);
    }
  }

  /// Which of the two it is.
  bool is_number() const { return is_number_; }
  /// 0 for a tensor.
  double number() const { return number_; }
  /// The number, if it came as an integer that i64 holds. A double would round it beyond 2^53.
  std::optional<int64_t> integer() const { return integer_; }
  /// Undefined for a number.
  const Tensor& tensor() const& { return tensor_; }
  Tensor tensor() const&& { return tensor_; }

 private:
  Tensor tensor_;
  double number_ = 0;
  std::optional<int64_t> integer_;
  bool is_number_ = false;
};

}  // namespace blksprs

#pragma GCC visibility pop
