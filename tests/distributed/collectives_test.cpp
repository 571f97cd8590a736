#include "ranks.hpp"

namespace blksprs::testing {
namespace {

using namespace distributed;
using Tensors = std::vector<Tensor>;

/// `alone` gives the result of a rank from the inputs of all. The gradient is that of all losses.
void check_collective(const std::function<Shape(int)>& shape_on, Options options,
                      const std::function<Tensor(const Tensor&)>& together,
                      const std::function<Tensor(const Tensors&, int)>& alone) {
  const int rank = all_ranks().rank();
  Tensors inputs;
  for (int n = 0; n < all_ranks().size(); ++n)
    inputs.push_back(Tensor::randn(shape_on(n), options));
  Tensors losses;
  Tensors weights;
  for (int n = 0; n < all_ranks().size(); ++n) {
    const Tensor y = alone(inputs, n);
    weights.push_back(Tensor::randn(y.shape(), y.options()));
    losses.push_back(sum(y * weights.back()));
  }
  const Tensor y = together(inputs[rank]);
  const double tolerance = 2 * tolerance_of(options.dtype);
  check_close(y, alone(inputs, rank), tolerance);
  check_close(gradients(y, {inputs[rank]}, weights[rank])[0],
              gradients(sum(stack(losses)), {inputs[rank]})[0], tolerance);
}

Tensor share_in(const Tensor& x, int dim, int rank) {
  const Share own = ProcessGroup::rehearsal(rank, all_ranks().size()).share_of(x.size(dim));
  return x.slice(dim, own.begin, own.end);
}

}  // namespace

DEVICE_TEST("ranks: collectives give what one process computes, gradients too") {
  const ProcessGroup& group = all_ranks();
  for (const DType dtype : {DType::f64, DType::bf16}) {
    for (const int64_t odd : {0, 1}) {
      const Options options = learning_on(device, dtype);
      const auto equal = [&](int) { return Shape{12 + odd, 3, 12 - 10 * odd}; };
      const auto unequal = [&](int rank) { return Shape{12 + odd, 3 - odd * rank, 2}; };
      const auto check_reduction = [&](Reduce how, const std::function<Tensor(const Tensor&)>& f) {
        check_collective(
            equal, options, [&](const Tensor& x) { return all_reduce(group, x, how); },
            [&](const Tensors& all, int) { return f(stack(all)); });
      };
      check_reduction(Reduce::sum, [](const Tensor& all) { return sum(all, 0); });
      check_reduction(Reduce::mean, [](const Tensor& all) { return mean(all, 0); });
      check_reduction(Reduce::max, [](const Tensor& all) { return amax(all, 0); });
      check_reduction(Reduce::min, [](const Tensor& all) { return amin(all, 0); });
      check_collective(
          unequal, options, [&](const Tensor& x) { return all_gather(group, x, 1); },
          [](const Tensors& all, int) { return cat(all, 1); });
      check_collective(
          equal, options,
          [&](const Tensor& x) { return broadcast(group, x.transpose(0, 1), group.size() - 1); },
          [](const Tensors& all, int) { return all.back().transpose(0, 1); });
      for (const int dim : {0, 2}) {
        check_collective(
            equal, options, [&](const Tensor& x) { return reduce_scatter(group, x, dim); },
            [&](const Tensors& all, int rank) { return share_in(sum(stack(all), 0), dim, rank); });
      }
      for (const int join : {0, 1}) {
        check_collective([&](int rank) { return join == 0 ? equal(rank) : unequal(rank); }, options,
                         [&](const Tensor& x) { return all_to_all(group, x, 0, join); },
                         [&](Tensors all, int rank) {
                           for (Tensor& x : all) x = share_in(x, 0, rank);
                           return cat(all, join);
                         });
      }
    }
  }
}

DEVICE_TEST("ranks: integers and booleans travel exactly") {
  const ProcessGroup& group = all_ranks();
  const Device home = learning_on(device).device;
  const Tensor large = Tensor::full({}, 0x1p60, {DType::i64, home}) + group.rank();
  CHECK(all_reduce(group, large, Reduce::max).item<int64_t>() ==
        (int64_t{1} << 60) + group.size() - 1);
  const Tensor flag = Tensor::full({1}, group.rank() == 0 ? 1 : 0, {DType::boolean, home});
  CHECK(sum(all_gather(group, flag)).item<int>() == 1);
  CHECK_ERROR("expected numbers", all_reduce(group, flag));
  CHECK_ERROR("expected a root", broadcast(group, flag, group.size()));
}

TEST_CASE("cpu: ranks: those that disagree hear of both sides, and can go on") {
  const ProcessGroup& group = all_ranks();
  CHECK_ERROR("full disk", group.on_first_rank([] { throw Error("full disk"); }));
  if (group.size() > 1) {
    const bool is_odd = group.rank() == 1;
    CHECK_ERROR(
        "rank 0 is at all_reduce for the sum of f32 [2] on the CPU, but rank 1 is at all_reduce "
        "for the sum of f32 [3]",
        all_reduce(group, Tensor::ones({is_odd ? 3 : 2})));
    CHECK_ERROR("rank 0 is at barrier, but rank 1 is at all_gather of f32 [any]",
                is_odd ? void(all_gather(group, Tensor::ones({1}))) : group.barrier());
    nn::Linear layer(4, is_odd ? 3 : 2);
    CHECK_ERROR("rank 1 is at DataParallel with \"weight\", f32 [3, 4]",
                DataParallel(group, layer));
    const DividedSequence sequence(group, Pattern::window(64, 2));
    const Tensor x = sequence.own_part(Tensor::ones({64, 8}), 0);
    CHECK_ERROR("rank 1 is at attention under pattern",
                attention(x, x, x, Pattern::window(64, is_odd ? 30 : 2), {.division = &sequence}));
  }
  CHECK(all_reduce(group, Tensor::ones({})).item<int>() == group.size());
}

}  // namespace blksprs::testing
