#pragma once

#include <blksprs/blksprs.hpp>
#include <iostream>
#include <string_view>

/// The GPU if there is one, unless the program's argument is "cpu".
inline blksprs::Device chosen_device(int argc, char** argv) {
  const bool cpu = argc > 1 && std::string_view(argv[1]) == "cpu";
  const auto device = cpu ? blksprs::Device::cpu() : blksprs::Device::best();
  std::cout << "on " << device << '\n';
  return device;
}

/// Whether two results agree to f32's precision, and so do their gradients for `inputs`.
inline bool agree(const blksprs::Tensor& a, const blksprs::Tensor& b,
                  const std::vector<blksprs::Tensor>& inputs) {
  const auto close = [](const blksprs::Tensor& x, const blksprs::Tensor& y) {
    return sqrt(sum(pow(x - y, 2)) / sum(pow(y, 2))).item<double>() < 2e-5;
  };
  const auto upstream = blksprs::Tensor::randn(a.shape(), a.options());
  const auto of_a = gradients(a, inputs, upstream);
  const auto of_b = gradients(b, inputs, upstream);
  return close(a, b) && std::equal(of_a.begin(), of_a.end(), of_b.begin(), close);
}
