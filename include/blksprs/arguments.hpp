#pragma once

#include <string_view>

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup arguments Argument checks
/// These are the checks that the library's ops use, for ops of your own. A check that fails throws
/// an Error with the op's name `op`, the argument's `name`, what was expected and what came. An
/// undefined argument fails every check.
/// @{

namespace detail {
[[noreturn]] void fail_undefined(std::string_view op, std::string_view name);
}

/// Checks that a Tensor, BlksprsTensor, Layout or Pattern is defined.
template <class Handle>
void check_defined(std::string_view op, std::string_view name, const Handle& handle) {
  if (!handle.defined()) detail::fail_undefined(op, name);
}

/// Checks that x has the type f64, f32, f16 or bf16.
void check_floating(std::string_view op, std::string_view name, const AnyTensor& x);
/// Checks that x has the type i32 or i64.
void check_integer(std::string_view op, std::string_view name, const AnyTensor& x);
/// Checks that x has exactly this type.
void check_dtype(std::string_view op, std::string_view name, const AnyTensor& x, DType dtype);
/// Checks that x is on this device.
void check_device(std::string_view op, std::string_view name, const AnyTensor& x, Device device);
/// Checks that x has exactly this shape.
void check_shape(std::string_view op, std::string_view name, const AnyTensor& x,
                 const Shape& shape);
/// Checks that x has at least `rank` axes.
void check_min_rank(std::string_view op, std::string_view name, const AnyTensor& x, int rank);

/// Checks that `block_size` is a power of two from 1 to 256.
void check_block_size(std::string_view op, int block_size);
/// Checks that the layout has exactly this block size.
void check_block_size(std::string_view op, std::string_view name, const Layout& layout,
                      int block_size);
/// Checks that x has exactly this block size.
void check_block_size(std::string_view op, std::string_view name, const BlksprsTensor& x,
                      int block_size);
/// Checks that x stores exactly the blocks of `layout`.
void check_layout(std::string_view op, std::string_view name, const BlksprsTensor& x,
                  const Layout& layout);

/// While it lives, this thread does not check the indices of sparse gather and scatter. Those
/// checks read tensor data, and so wait for the GPU. An index out of range then reads zero or is
/// dropped.
class NoValidation {
 public:
  /// Turns the checks off.
  [[nodiscard]] NoValidation();
  /// Restores the previous setting.
  ~NoValidation();
  NoValidation(const NoValidation&) = delete;
  NoValidation& operator=(const NoValidation&) = delete;

 private:
  bool previous_;
};

/// Whether this thread is outside NoValidation.
bool validation_enabled();

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
