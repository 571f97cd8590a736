#include "autograd/backward.hpp"
#include "ranks.hpp"

namespace blksprs::testing {
namespace {

using namespace distributed;

/// Its layout has overhanging blocks, and one layer is used twice.
struct Mixed : nn::Module {
  Tensor loss(const Tensor& x, bool takes_rare) const {
    const Tensor y =
        checkpoint([&](const Tensor& own) { return twice(tanh(sparse(own))); }, twice(x));
    return mean(pow(takes_rare ? rare(y) : y, 2));
  }

  nn::Linear& unused = add_module("unused", nn::Linear(3, 3));
  nn::Linear& twice = add_module("twice", nn::Linear(10, 10));
  nn::SparseLinear& sparse =
      add_module("sparse", nn::SparseLinear(Layout::random({10, 10}, 1, 4, 1)));
  nn::Linear& rare = add_module("rare", nn::Linear(10, 3));
};

void check_same_parameters(const nn::Module& got, const nn::Module& expected, double tolerance) {
  check_close(in_one_vector(got.parameters()), in_one_vector(expected.parameters()), tolerance);
}

}  // namespace

DEVICE_TEST("ranks: data parallelism takes the steps of one process") {
  const ProcessGroup& group = all_ranks();
  const Device home = learning_on(device).device;
  const nn::Placement placement({home, DType::f64});
  for (const bool is_rare_everywhere : {true, false}) {
    manual_seed(5);
    Mixed alone;
    manual_seed(5 + group.rank());
    Mixed own;
    const DataParallel parallel(group, own, {.bucket_bytes = 300});
    check_same_parameters(own, alone, 0);
    nn::AdamW of_alone(alone.parameters());
    nn::AdamW of_own(own.parameters());
    const auto takes_rare = [&](int rank) { return is_rare_everywhere || rank == 0; };
    const auto learn = [&](const std::vector<Tensor>& x) {
      of_own.zero_grad();
      own.loss(x[0][0], takes_rare(group.rank())).backward();
      parallel.backward(own.loss(x[0][1], takes_rare(group.rank())));
      Tensor norm = nn::clip_grad_norm(own.parameters(), 0.1);
      of_own.step();
      return norm;
    };
    CapturedStep captured(learn, home);
    manual_seed(6);
    for (int step = 0; step < 5; ++step) {
      const bool rewires = step == 4;
      for (Mixed* model : {&alone, &own}) {
        if (rewires) model->sparse.watch_gradient();
      }
      const Tensor x = Tensor::randn({group.size(), 2, 5, 10}, {DType::f64, home});
      of_alone.zero_grad();
      for (int rank = 0; rank < group.size(); ++rank) {
        for (const int half : {0, 1})
          (alone.loss(x[rank][half], takes_rare(rank)) / group.size()).backward();
      }
      const Tensor norm = nn::clip_grad_norm(alone.parameters(), 0.1);
      of_alone.step();
      check_close(rewires ? learn({x[group.rank()]}) : captured({x[group.rank()]}), norm, 1e-10);
    }
    CHECK_FALSE(own.unused.weight.grad().defined());
    alone.sparse.rewire(0.5, &of_alone);
    own.sparse.rewire(0.5, &of_own);
    CHECK(own.sparse.weight().layout() == alone.sparse.weight().layout());
    check_same_parameters(own, alone, 1e-9);
  }
}

TEST_CASE("a leaf's gradient is handed over before backward reaches older ops") {
  const Tensor first = leaf({2});
  const Tensor second = leaf({3});
  const Tensor spare = leaf({4});
  std::vector<double> seen;
  const Tensor older = attach_gradient(first.detach(), {first}, [&](const Tensor& dy) {
    seen.push_back(0);
    return std::vector{dy};
  });
  const EarlyLeaves pass(older * second * second, {first, second, spare});
  CHECK_FALSE(pass.reaches(2));
  pass.run([&](size_t, const Tensor& grad) { seen.push_back(grad.item<double>()); });
  CHECK(seen == Numbers{12, 0, 9});
}

}  // namespace blksprs::testing
