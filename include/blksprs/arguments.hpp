#pragma once

#include <string_view>

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

// The argument checks of our ops, for yours. Each throws an Error that names `op`, the argument
// `name`, what was expected and what came. An undefined argument fails them all.
namespace blksprs {

namespace detail {
[[noreturn]] void fail_undefined(std::string_view op, std::string_view name);
}

/// For any handle: Tensor, BlksprsTensor, Layout or Pattern.
template <class Handle>
void check_defined(std::string_view op, std::string_view name, const Handle& handle) {
  if (!handle.defined()) detail::fail_undefined(op, name);
}

/// f64, f32, f16 or bf16.
void check_floating(std::string_view op, std::string_view name, const AnyTensor& x);
/// i32 or i64.
void check_integer(std::string_view op, std::string_view name, const AnyTensor& x);
/// Exactly this type, device or shape.
void check_dtype(std::string_view op, std::string_view name, const AnyTensor& x, DType dtype);
void check_device(std::string_view op, std::string_view name, const AnyTensor& x, Device device);
void check_shape(std::string_view op, std::string_view name, const AnyTensor& x,
                 const Shape& shape);
/// At least `rank` axes.
void check_min_rank(std::string_view op, std::string_view name, const AnyTensor& x, int rank);

/// A power of two from 1 to 256.
void check_block_size(std::string_view op, int block_size);
/// Exactly this block size.
void check_block_size(std::string_view op, std::string_view name, const Layout& layout,
                      int block_size);
void check_block_size(std::string_view op, std::string_view name, const BlksprsTensor& x,
                      int block_size);
/// Exactly these blocks.
void check_layout(std::string_view op, std::string_view name, const BlksprsTensor& x,
                  const Layout& layout);

/// For a scope, this thread skips the checks that read tensor data, and so wait for the GPU: those
/// of the indices of sparse gather and scatter. An index out of range then reads zero or is
/// dropped.
class NoValidation {
 public:
  NoValidation();
  ~NoValidation();
  NoValidation(const NoValidation&) = delete;
  NoValidation& operator=(const NoValidation&) = delete;

 private:
  bool previous_;
};

/// Whether this thread is outside NoValidation.
bool validation_enabled();

}  // namespace blksprs

#pragma GCC visibility pop
