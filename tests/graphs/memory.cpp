#include "graphs/memory.hpp"

#include <array>
#include <cmath>

namespace blksprs::testing::graphs {
namespace {

/// A view of this shape into fresh memory.
Tensor room_for(Shape shape, Options options, Memory memory) {
  const auto fresh = [&](const Shape& whole) {
    return Tensor::full(whole, is_floating(options.dtype) ? NAN : 1, options);
  };
  const auto swapped = [&](int first, int second) {
    std::swap(shape.end()[first], shape.end()[second]);
    return fresh(shape).transpose(first, second);
  };
  if (memory == Memory::transposed && shape.size() >= 2) return swapped(-2, -1);
  if (memory == Memory::heads_inside && shape.size() >= 3) return swapped(-3, -2);
  if (memory == Memory::sliced && !shape.empty()) {
    constexpr int64_t kGap = 8;
    shape.back() += kGap;
    return fresh(shape).slice(-1, 0, shape.back() - kGap);
  }
  if (memory == Memory::stepped) {
    shape.push_back(2);
    return fresh(shape).select(-1, 0);
  }
  return fresh({shape.numel() + 1}).slice(0, 1, shape.numel() + 1).reshape(shape);
}

Tensor relaid(const Tensor& x, Memory memory) {
  if (memory == Memory::contiguous) return x.clone();
  if (memory == Memory::expanded) return x.dim() == 0 ? x : x.slice(-1, 0, 1).expand(x.shape());
  return room_for(x.shape(), x.options(), memory).copy_(x);
}

}  // namespace

std::string to_string(Memory memory) {
  constexpr std::array kNames{"contiguous", "transposed", "heads inside", "sliced",
                              "stepped",    "misaligned", "expanded"};
  return kNames.at(static_cast<size_t>(memory));
}

AnyTensor with_values(const AnyTensor& x, const Tensor& values) {
  if (x.is_sparse()) return BlksprsTensor(x.sparse().layout(), values);
  return values;
}

AnyTensor placed(const AnyTensor& x, Options options, Memory memory) {
  const DType dtype = is_floating(x.dtype()) ? options.dtype : x.dtype();
  return with_values(x, relaid(x.values().to(dtype).to(options.device), memory));
}

}  // namespace blksprs::testing::graphs
