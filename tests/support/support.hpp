#pragma once

#include <doctest/doctest.h>

#include <array>
#include <cmath>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "blksprs/blksprs.hpp"

/// A test that counts as skipped without a GPU.
#define GPU_TEST(name) TEST_CASE("cuda: " name* doctest::skip(!blksprs::cuda_available()))

/// Two tests of one body, which sees `device`: the CPU, and the GPU.
#define DEVICE_TEST(name) DEVICE_TEST_AS(name, DOCTEST_ANONYMOUS(device_test_))
#define DEVICE_TEST_AS(name, function)                          \
  static void function(blksprs::Device device);                 \
  TEST_CASE("cpu: " name) { function(blksprs::Device::cpu()); } \
  GPU_TEST(name) { function(blksprs::Device::cuda()); }         \
  static void function(blksprs::Device device)

/// The expression throws an Error whose message contains `text`.
#define CHECK_ERROR(text, ...) \
  blksprs::testing::check_error(text, #__VA_ARGS__, [&] { static_cast<void>(__VA_ARGS__); })

namespace blksprs::testing {

using Numbers = std::vector<double>;

inline constexpr std::array kFloatTypes{DType::f64, DType::f32, DType::f16, DType::bf16};
inline constexpr std::array kAllTypes{DType::f64, DType::f32, DType::f16,    DType::bf16,
                                      DType::i32, DType::i64, DType::boolean};

/// The relative error that a floating type may have against the reference.
constexpr double tolerance_of(DType dtype) {
  if (dtype == DType::f64) return 1e-10;
  if (dtype == DType::f32) return 2e-5;
  return dtype == DType::f16 ? 3e-3 : 2e-2;
}

/// f64 on the CPU.
Tensor values(const Numbers& numbers);
Tensor values(const Numbers& numbers, const Shape& shape);
inline Tensor leaf(const Numbers& numbers) { return values(numbers).set_requires_grad(); }
/// i64 on the CPU.
Tensor integers(const Numbers& numbers);
inline Numbers numbers_of(const Tensor& x) { return x.to_vector<double>(); }
inline Tensor in_one_vector(std::vector<Tensor> tensors) {
  for (Tensor& x : tensors) x = x.flatten();
  return cat(tensors);
}
inline bool same(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && sum(a != b).item<int>() == 0;
}

/// Checks the shape, and each element to `tolerance` times the larger of 1 and its expected size.
void check_close(const Tensor& got, const Tensor& expected, double tolerance = 0);
void check_ok(const CheckReport& report);
void check_error(const std::string& text, const char* expression,
                 const std::function<void()>& call);

/// Each block of the grid is present with this probability.
Layout random_layout(const Shape& shape, int block_size, double density);

inline Tensor dense_form(const AnyTensor& x) {
  return x.is_sparse() ? to_dense(x.sparse()) : x.dense();
}

/// A boolean dense tensor on the CPU.
Tensor stored_elements(const Layout& layout);

/// Turns a global setting on for a scope.
class Enabled {
 public:
  explicit Enabled(void (*setter)(bool)) : setter_(setter) { setter_(true); }
  ~Enabled() { setter_(false); }
  Enabled(const Enabled&) = delete;
  Enabled& operator=(const Enabled&) = delete;

 private:
  void (*setter_)(bool);
};

/// One of the tensor-core kernels: a TileGuard's rows, with or without the kernels for Hopper.
struct KernelChoice {
  int tile = 0;
  bool mma_sync = false;
  /// Attention's backward on `wgmma` then takes two passes at 128 too.
  bool deterministic = false;
};
inline const std::vector<KernelChoice> kAttentionKernels{
    {256}, {128}, {128, false, true}, {64}, {128, true}, {64, true}, {32, true}, {16, true}};
/// Those that take any score, and dropout.
inline const std::vector<KernelChoice> kScoreKernels{{128}, {64}, {64, true}, {16, true}};
inline const std::vector<KernelChoice> kProductKernels{{256}, {128, true}};

/// Calls `check` under each choice.
void on_kernels(const std::vector<KernelChoice>& choices, const std::function<void()>& check);

}  // namespace blksprs::testing
