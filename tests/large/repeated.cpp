#include "large/repeated.hpp"

#include <cstdlib>

#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs::testing {
namespace {

Tensor exact(const Tensor& x) {
  const Tensor host = x.detach().to(Device::cpu());
  return is_floating(x.dtype()) ? host.to(DType::f64) : host;
}

/// By the bounds of check_against_reference, for the whole and for each row.
void check_near(const Tensor& got, const Tensor& expected) {
  REQUIRE(got.shape() == expected.shape());
  if (!is_floating(got.dtype())) return check_close(got, expected);
  const double tolerance = tolerance_of(got.dtype());
  const Tensor errors = sum(pow(exact(got) - expected, 2), -1);
  const Tensor squares = sum(pow(expected, 2), -1);
  CHECK(sqrt(sum(errors) / sum(squares)).item<double>() <= tolerance);
  CHECK(sqrt(max(errors / maximum(squares, mean(squares)))).item<double>() <= 4 * tolerance);
}

Tensor as_leaf(const Tensor& x) { return x.detach().set_requires_grad(is_floating(x.dtype())); }

}  // namespace

bool large_tests_wanted() {
  return cuda_available() && std::getenv("BLKSPRS_LARGE_TESTS") != nullptr;
}

Tensor entries(const Shape& shape) {
  return Tensor::randn(concatenated({kEntries}, shape), DType::bf16);
}

Tensor index_entries(const Shape& shape, int64_t extent) {
  return (Tensor::rand(concatenated({kEntries}, shape), DType::f64) * extent).to(DType::i32);
}

Tensor Size::repeated(const Tensor& x) const {
  return x.to(device).expand(concatenated({repeats}, x.shape())).flatten(0, 1);
}

void Size::check_repeats(const Tensor& got, const Tensor& expected) const {
  const Tensor all = got.detach().reshape(concatenated({repeats}, expected.shape()));
  for (const Tensor& found : {all[-1], amax(all, 0), amin(all, 0)}) check_near(found, expected);
}

void Size::check(const std::string& name, const std::function<Tensor(const Inputs&)>& f,
                 const Inputs& batched, const Inputs& shared) const {
  INFO(name);
  empty_cache(device);
  Inputs small;
  Inputs large;
  for (const Tensor& x : batched) {
    small.push_back(as_leaf(exact(x)));
    large.push_back(as_leaf(repeated(x)));
  }
  for (const Tensor& x : shared) {
    small.push_back(as_leaf(exact(x)));
    large.push_back(as_leaf(x.to(device)));
  }
  const Tensor expected = f(small);
  const Tensor got = f(large);
  check_repeats(got, expected.detach());
  if (!expected.requires_grad()) return;

  const Tensor incoming = Tensor::randn(expected.shape(), got.dtype());
  expected.backward(incoming);
  got.backward(repeated(incoming));
  for (size_t n = 0; n < small.size(); ++n) {
    INFO("the gradient of input ", n);
    if (!small[n].requires_grad()) continue;
    if (n < batched.size()) {
      check_repeats(large[n].grad(), small[n].grad());
    } else {
      check_near(large[n].grad(), small[n].grad() * repeats);
    }
  }
}

}  // namespace blksprs::testing
