// What the families of blksprs-time-calls share.
#pragma once

#include <iostream>

#include "support.hpp"

namespace bench {

inline blksprs::DType type_named(const std::string& name) {
  using enum blksprs::DType;
  for (const auto dtype : {f64, f32, f16, bf16}) {
    if (to_string(dtype) == name) return dtype;
  }
  throw blksprs::Error("expected a floating type, got " + name);
}

/// Of `forward` and, if its result has a gradient, of that with `backward`.
inline void print_times(const std::function<blksprs::Tensor()>& forward,
                        const std::function<void(const blksprs::Tensor& result,
                                                 const blksprs::Tensor& dout)>& backward) {
  const blksprs::BenchmarkOptions briefly{.warm_up = 1, .rounds = 5};
  std::cout << time_forward([&] { forward(); }, briefly);
  if (const blksprs::Tensor result = forward(); result.requires_grad()) {
    const blksprs::Tensor dout = result.detach();
    std::cout << ' ' << benchmark([&] { backward(forward(), dout); }, briefly);
  }
  std::cout << std::endl;
}

void print_dense_times(const std::string& line);
void print_sparse_times(const std::string& line);

}  // namespace bench
