// Mixtures of experts, and layouts that change.
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

DEVICE_TEST("in brief: groups keep to their own rows, and an empty one has a gradient of zeros") {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Options options{dtype, device, true};
    const Tensor weights = Tensor::ones({3, 16, 16}, options);
    const auto gradient_for = [&](const Tensor& x, const Numbers& counts) {
      return gradients(sum(grouped_matmul(x, weights, integers(counts).to(device))),
                       std::vector{weights})[0];
    };
    const Tensor x = Tensor::ones({5, 16}, {dtype, device});
    check_close(gradient_for(x, {2, 0, 3}), values({2, 0, 3}, {3, 1, 1}).expand({3, 16, 16}));
    check_close(gradient_for(x.slice(0, 0, 0), {0, 0, 0}), Tensor::zeros({3, 16, 16}));
    x[2] = INFINITY;
    CHECK(numbers_of(gradient_for(x, {2, 0, 3}).select(2, 0).select(1, 0)) ==
          Numbers{2, 0, INFINITY});
    CHECK(numbers_of(grouped_matmul(x, weights, integers({2, 0, 3}).to(device)).select(1, 0)) ==
          Numbers{16, 16, INFINITY, 16, 16});
  }
}

DEVICE_TEST("bad counts and choices are errors") {
  const auto multiply = [&](int64_t rows, const Numbers& counts) {
    numbers_of(grouped_matmul(Tensor::ones({rows, 8}, device), Tensor::ones({3, 8, 8}, device),
                              integers(counts).to(device)));
    synchronize(device);
  };
  CHECK_ERROR("at group 1, with -1", multiply(5, {3, -1, 3}));
  CHECK_ERROR("at group 0, with 4611686018427387904", multiply(5, {0x1p62, 0x1p62, 5}));
  CHECK_ERROR("add up to the 5 rows", multiply(5, {1, 1, 1}));
  CHECK_ERROR("do not add up", multiply(0, {1, -1, 0}));
  CHECK_ERROR("weights [2, in, out]", multiply(5, {2, 3}));
  CHECK_ERROR("Routing",
              numbers_of(Routing(values({0, 3}, {1, 2}).to(DType::i32).to(device), 3).counts()));
  CHECK_ERROR("1 to 2 chosen", nn::MixtureOfExperts(4, 4, {.experts = 2, .chosen = 3}));
}

DEVICE_TEST("the balance loss is 1 for an even load, and counts an uneven one") {
  const nn::Placement placement({device});
  nn::MixtureOfExperts layer(2, 4, {.experts = 2, .chosen = 1});
  layer.router.weight.detach().copy_(values({1, 0, 0, 1}, {2, 2}) * std::log(3));
  const auto tokens = [&](const Numbers& numbers) {
    return values(numbers, {2, 2}).to(DType::f32).to(device);
  };
  CHECK_ERROR("no call", layer.take_balance_loss());
  layer(tokens({1, 0, 0, 1}));
  check_close(layer.take_balance_loss(), values({1}, {}), 1e-6);
  const nn::ExpertChoice choice = layer.route(tokens({1, 0, 1, 0}));
  check_close(choice.balance_loss, values({1.5}, {}), 1e-6);
  check_close(choice.gates, values({0.75, 0.75}, {2, 1}), 1e-6);
}

DEVICE_TEST("a block of experts takes the same steps when it is captured") {
  const Enabled deterministic(set_deterministic);
  const Autocast precision(DType::bf16);
  const Tensor batches = Tensor::randn({5, 2, 70, 32}, device);
  const auto train = [&](bool captures) {
    manual_seed(2);
    nn::DecoderBlock block(32, 2, 24, {.experts = nn::MixtureOfExpertsOptions{.shared_hidden = 8}});
    block.to(device);
    nn::SGD optimizer(block.parameters(), {.learning_rate = 0.1});
    const auto step = [&](const std::vector<Tensor>& x) {
      optimizer.zero_grad();
      const Tensor loss = mean(pow(block(x[0], Pattern::causal(70)), 2));
      (loss + block.experts->take_balance_loss()).backward();
      optimizer.step();
      return Tensor();
    };
    CapturedStep captured(step, device);
    for (const Tensor& batch : unbind(batches)) captures ? captured({batch}) : step({batch});
    return in_one_vector(block.parameters());
  };
  CHECK(same(train(true), train(false)));
}

DEVICE_TEST("kept blocks go on as if the layout had not changed") {
  const Shape shape{10, 7};
  const Layout first = Layout::from_blocks(shape, 4, {{0, 1}, {1, 1}, {2, 0}});
  const Layout second = Layout::from_blocks(shape, 4, {{0, 0}, {0, 1}, {1, 0}, {2, 0}});
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const nn::Placement placement({device, dtype});
    nn::SparseLinear changed(first);
    nn::SparseLinear fixed(first);
    Archive archive;
    changed.save_to(archive);
    fixed.load_from(archive);
    nn::AdamW optimizer(changed.parameters());
    nn::AdamW other(fixed.parameters());
    // A weight's gradient does not depend on the other weights here.
    const auto step = [&](const Tensor& x) {
      for (const auto& [layer, own] : {std::pair(&changed, &optimizer), {&fixed, &other}}) {
        own->zero_grad();
        sum((*layer)(x)).backward();
        own->step();
      }
    };
    const auto some_steps = [&] {
      for (const Tensor& x : unbind(Tensor::randn({3, 5, 7}, {dtype, device}))) step(x);
    };
    some_steps();
    changed.set_layout(second, &optimizer);
    check_close(to_dense(changed.weight()), to_dense(adapt_layout(fixed.weight(), second)));
    some_steps();
    check_close(adapt_layout(changed.weight(), first & second).values(),
                adapt_layout(fixed.weight(), first & second).values());

    changed.save_to(archive);
    optimizer.save_to(archive, changed);
    Archive weights;
    changed.save_to(weights);
    CHECK(fixed.load_from(weights, "", {.partial = true}).mismatched ==
          std::vector<std::string>{"weight"});
    fixed.load_from(weights);
    CHECK(fixed.weight().layout() == second);
    sum(fixed(Tensor::ones({7}, {dtype, device}))).backward();
    CHECK_ERROR("load its state too", other.step());
    other.load_from(archive, fixed);
    some_steps();
    check_close(fixed.weight().values(), changed.weight().values());
    CHECK_ERROR("in blocks of 4", changed.set_layout(Layout::full(shape, 2)));
    CHECK_ERROR("does not have the parameter", changed.set_layout(first, &other));
    CHECK(changed.weight().layout() == second);
  }
}

DEVICE_TEST("pruning drops the smallest blocks, and rewiring grows where the gradient is largest") {
  const nn::Placement placement({device});
  nn::SparseLinear layer(Layout::from_blocks({4, 6}, 2, {{0, 0}, {0, 1}, {1, 0}, {1, 2}}));
  layer.weight().values().detach().copy_(values({-4, 1, 3, 2}, {4, 1, 1}));
  layer.prune(0.25);
  CHECK(layer.weight().layout().blocks() == std::vector<Block>{{0, 0}, {1, 0}, {1, 2}});
  CHECK_ERROR("watch_gradient", layer.rewire(0.5));
  layer.watch_gradient();
  const auto on_device = [&](const Numbers& numbers) {
    return values(numbers).to(DType::f32).to(device);
  };
  layer(on_device({9, 9, 2, 2, 1, 1})).backward(on_device({1, 1, -3, -3}));
  layer.rewire(1.0 / 3);
  check_close(to_dense(layer.weight()).select(0, 2), values({3, 3, 0, 0, 0, 0}));
  CHECK(layer.weight().layout().blocks() == std::vector<Block>{{0, 0}, {1, 0}, {1, 1}});
}

GPU_TEST("a captured step refuses a layout that has changed") {
  const nn::Placement placement({Device::cuda()});
  nn::SparseLinear layer(Layout::full({32, 32}, 16));
  const Tensor x = Tensor::ones({2, 32}, Device::cuda());
  CapturedStep step([&](const std::vector<Tensor>&) { return layer(x); });
  for (int count = 0; count < 3; ++count) step();
  layer.prune(0.5);
  CHECK_ERROR("replaced", step());
}
