// Kernels at sizes where they share out their work, and the number of CPU threads.
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

Tensor on_threads(int count, const std::function<Tensor()>& call) {
  set_thread_count(count);
  manual_seed(1);
  Tensor result = call();
  set_thread_count(0);
  return result;
}

/// The result and its gradients, in one vector.
Tensor with_gradients(const Tensor& result, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> all = gradients(result, inputs, Tensor::randn(result.shape()));
  all.push_back(result.detach());
  return in_one_vector(all);
}

Tensor learned(const Shape& shape) { return Tensor::randn(shape, {.requires_grad = true}); }

}  // namespace

TEST_CASE("the number of threads can be set, and set back") {
  const int usual = thread_count();
  set_thread_count(usual + 1);
  CHECK_ERROR("1 to 1024 threads, or 0, got -1", set_thread_count(-1));
  CHECK_ERROR("got 100000", set_thread_count(100000));
  CHECK(thread_count() == usual + 1);
  set_thread_count(0);
  CHECK(thread_count() == usual);
}

TEST_CASE("attention's threads take heads or strips, and change no bit") {
  for (const bool has_bias : {false, true}) {
    const auto attend = [&] {
      const std::vector x{learned({4, 333, 8}), learned({2, 333, 8}), learned({2, 333, 8}),
                          learned({333, 333})};
      AttentionOptions options{.dropout = 0.1};
      if (has_bias) options.bias = x[3];
      return with_gradients(attention(x[0], x[1], x[2], Pattern::window(333, 150), options), x);
    };
    const Tensor alone = on_threads(1, attend);
    for (const int count : {2, 4}) CHECK(same(on_threads(count, attend), alone));
  }
}

TEST_CASE("threads share a product along either side") {
  for (const Shape& sides : {Shape{301, 70}, Shape{70, 301}}) {
    const auto multiply = [&] {
      const std::vector x{learned({sides[0], 90}), learned({90, sides[1]})};
      return with_gradients(matmul(x[0], x[1]), x);
    };
    check_close(on_threads(5, multiply), on_threads(1, multiply), 2e-5);
  }
}

DEVICE_TEST("a long reduction counts every element once") {
  for (const Shape& shape : {Shape{2, 70001, 1}, Shape{2, 777, 130}}) {
    const int64_t count = shape[1];
    const Tensor x = Tensor::arange(count, {DType::i64, device}).unsqueeze(1).expand(shape);
    CHECK(sum(sum(x, 1) == count * (count - 1) / 2).item<int64_t>() == shape[0] * shape[2]);
    for (const int64_t at : {int64_t{0}, count / 2, count - 1}) {
      CHECK(max(amin(where(x == at, -1, x), 1)).item<int64_t>() == -1);
      CHECK(min(amax(where(x == at, count, x), 1)).item<int64_t>() == count);
      const Tensor spoiled = where(x == at, NAN, x.to(DType::f32));
      CHECK(sum(~isnan(amax(spoiled, 1)) | ~isnan(amin(spoiled, 1))).item<int>() == 0);
    }
  }
}

DEVICE_TEST("a norm's weight learns from every row") {
  const Tensor x = Tensor::randn({1000, 40}, {DType::f64, device});
  const Tensor dy = Tensor::randn(x.shape(), x.options());
  const Tensor weight = Tensor::randn({40}, x.options()).set_requires_grad();
  check_close(gradients(layer_norm(x, weight), {weight}, dy)[0], sum(dy * layer_norm(x), 0), 1e-10);
}

DEVICE_TEST("arange counts across its runs") {
  const Tensor x = Tensor::arange(200'003, {DType::i64, device});
  CHECK(same(x + 1, cumsum(Tensor::ones(x.shape(), x.options()))));
}
