// Checks an op on tensors too large for the reference. A few batch entries are repeated many times,
// and every repeat of the result and of each gradient must equal the reference's for those few.
#pragma once

#include "support/support.hpp"

/// Two tests of one body, which sees `size`: on the GPU at full size, and in small on the CPU.
#define LARGE_TEST(name) LARGE_TEST_AS(name, DOCTEST_ANONYMOUS(large_test_))
#define LARGE_TEST_AS(name, function)                                        \
  static void function(const Size& size);                                    \
  TEST_CASE("cpu: in small: " name) { function({Device::cpu(), 2}); }        \
  TEST_CASE("cuda: at large: " name* doctest::skip(!large_tests_wanted())) { \
    function({Device::cuda(), kLargeRepeats});                               \
  }                                                                          \
  static void function(const Size& size)

namespace blksprs::testing {

/// Odd, so that an offset that wraps at a power of two lands in another entry.
constexpr int64_t kEntries = 3;
/// With entries of 2^15 elements, this passes both 2^31 elements and a batch of 65,535.
constexpr int64_t kLargeRepeats = 22'000;

/// They need nearly all of an 80 GB GPU, so they wait for BLKSPRS_LARGE_TESTS.
bool large_tests_wanted();

/// kEntries entries of this shape, in bf16.
Tensor entries(const Shape& shape);
/// The same with i32 below `extent`.
Tensor index_entries(const Shape& shape, int64_t extent);

struct Size {
  using Inputs = std::vector<Tensor>;

  /// x's entries, `repeats` times over, on the device.
  Tensor repeated(const Tensor& x) const;
  /// Checks each repeat of `got`.
  void check_repeats(const Tensor& got, const Tensor& expected) const;
  /// `f` gets the `batched` inputs and then the `shared` ones, and gives a batched result.
  void check(const std::string& name, const std::function<Tensor(const Inputs&)>& f,
             const Inputs& batched, const Inputs& shared = {}) const;

  Device device;
  int64_t repeats;
};

}  // namespace blksprs::testing
