#include "core/tensor/checks.hpp"

#include <bit>
#include <cmath>

#include "core/runtime/fail.hpp"
#include "core/tensor/type_rules.hpp"

namespace blksprs {

void detail::fail_undefined(std::string_view op, std::string_view name) {
  fail(op, "{} is undefined", name);
}

void check_floating(std::string_view op, std::string_view name, const AnyTensor& x) {
  check_defined(op, name, x);
  if (!is_floating(x.dtype())) fail(op, "expected {} to be floating, got {}", name, x.dtype());
}

void check_integer(std::string_view op, std::string_view name, const AnyTensor& x) {
  check_defined(op, name, x);
  if (!is_integer(x.dtype())) fail(op, "expected {} to be i32 or i64, got {}", name, x.dtype());
}

void check_dtype(std::string_view op, std::string_view name, const AnyTensor& x, DType dtype) {
  check_defined(op, name, x);
  if (x.dtype() != dtype) fail(op, "expected {} to be {}, got {}", name, dtype, x.dtype());
}

void check_device(std::string_view op, std::string_view name, const AnyTensor& x, Device device) {
  check_defined(op, name, x);
  if (x.device() != device) fail(op, "expected {} on {}, got it on {}", name, device, x.device());
}

void check_shape(std::string_view op, std::string_view name, const AnyTensor& x,
                 const Shape& shape) {
  check_defined(op, name, x);
  if (x.shape() != shape) fail(op, "expected {} of shape {}, got {}", name, shape, x.shape());
}

void check_min_rank(std::string_view op, std::string_view name, const AnyTensor& x, int rank) {
  check_defined(op, name, x);
  if (std::ssize(x.shape()) < rank) {
    fail(op, "expected {} to have {} or more axes, got shape {}", name, rank, x.shape());
  }
}

void check_extents(std::string_view op, const Shape& shape) {
  constexpr int64_t kMostElements = int64_t{1} << 59;
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) fail(op, "expected no negative extent, got shape {}", shape);
    if (extent == 0) continue;
    if (__builtin_mul_overflow(count, extent, &count) || count > kMostElements) {
      fail(op, "shape {} has too many elements", shape);
    }
  }
}

void check_block_size(std::string_view op, int block_size) {
  if (block_size < 1 || block_size > 256 || !std::has_single_bit(unsigned(block_size))) {
    fail(op, "expected a block size of 1, 2, 4, 8, 16, 32, 64, 128 or 256, got {}", block_size);
  }
}

void check_block_size(std::string_view op, std::string_view name, const Layout& layout,
                      int block_size) {
  check_defined(op, name, layout);
  if (layout.block_size() != block_size) {
    fail(op, "expected {} to have blocks of {}, got {}", name, block_size, layout.block_size());
  }
}

void check_block_size(std::string_view op, std::string_view name, const BlksprsTensor& x,
                      int block_size) {
  check_block_size(op, name, x.layout(), block_size);
}

void check_layout(std::string_view op, std::string_view name, const BlksprsTensor& x,
                  const Layout& layout) {
  check_shape(op, name, x, layout.shape());
  check_block_size(op, name, x, layout.block_size());
  if (x.layout() != layout) {
    fail(op, "expected {} on a given layout of {} blocks, got another of {}", name,
         layout.block_count(), x.layout().block_count());
  }
}

void check_probability(std::string_view op, std::string_view name, double probability) {
  if (std::isnan(probability) || probability < 0 || probability > 1) {
    fail(op, "expected {} from 0 to 1, got {}", name, probability);
  }
}

void check_non_negative(std::string_view op, std::string_view name, double value) {
  if (!std::isfinite(value) || value < 0) {
    fail(op, "expected {} to be finite and 0 or more, got {}", name, value);
  }
}

void check_positive(std::string_view op, std::string_view name, int64_t value) {
  if (value < 1) fail(op, "expected {} to be 1 or more, got {}", name, value);
}

void check_representable(std::string_view op, double number, DType dtype) {
  if (!is_integer(dtype)) return;
  const double limit = std::ldexp(1.0, traits_of(dtype).digits);
  if (number != std::trunc(number) || number < -limit || number >= limit) {
    fail(op, "expected a number that {} can hold, got {}", dtype, number);
  }
}

void fail_counts(int64_t count, int64_t group, int64_t rows) {
  fail("grouped_matmul",
       "expected counts of 0 or more that add up to the {} rows, but they go wrong at group {}, "
       "with {}",
       rows, group, count);
}

void fail_index(std::string_view op, int64_t index, int64_t position, int64_t extent) {
  fail(op, "expected an index in [0, {}), got {} at position {}", extent, index, position);
}

}  // namespace blksprs
