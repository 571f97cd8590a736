// Parameters that are replaced, tied, partly loaded, or held in half precision.
#include "support/files.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

using Names = std::vector<std::string>;

Names names_of(const nn::Module& module) {
  Names names;
  for (const nn::NamedParameter& named : module.named_parameters()) names.push_back(named.name);
  return names;
}

struct Gated : nn::Module {
  Tensor gate = add_parameter("gate", Tensor::zeros({2}), &Gated::gate);
  nn::Linear& layer = add_module("layer", nn::Linear(2, 2, {.bias = false}));
};

struct Tied : nn::Module {
  Tied() { head.weight = tokens.weight; }

  nn::Embedding& tokens = add_module("tokens", nn::Embedding(3, 2));
  nn::Linear& head = add_module("head", nn::Linear(2, 3, {.bias = false}));
};

struct OneWeight : nn::Module {
  explicit OneWeight(Options options)
      : weight(add_parameter("weight", Tensor::ones({7}, options))) {}

  void descend(nn::Optimizer& optimizer, int steps) {
    weight.set_grad(Tensor::ones({7}));
    for (int step = 0; step < steps; ++step) optimizer.step();
  }
  void check_is(double value) const {
    check_close(weight, Tensor::full({7}, value, weight.dtype()));
  }

  Tensor weight;
};

constexpr nn::AdamWOptions kSmallSteps{.learning_rate = 2e-4, .weight_decay = 0};

}  // namespace

DEVICE_TEST("a layer's replaced weight is the one that learns, moves and is saved") {
  nn::Linear layer(2, 1);
  const Tensor w = values({1, 2}, {1, 2}).to(DType::f32).set_requires_grad();
  layer.weight = w;
  layer.bias = {};
  layer.to(device);
  nn::SGD optimizer(layer.parameters(), {.learning_rate = 1});
  sum(layer(Tensor::ones({2}, device))).backward();
  optimizer.step();
  check_close(w, values({0, 1}, {1, 2}));
  Archive archive;
  layer.save_to(archive);
  CHECK(archive.tensors.size() == 1);
  check_close(archive.tensors.at("weight"), w);
}

TEST_CASE("a user's member is followed too, wherever its module moves") {
  std::vector<Gated> moved(1);
  moved[0].gate = leaf({5});
  moved.resize(20);
  moved[0].layer.bias = leaf({6, 7});
  CHECK(names_of(moved[0]) == Names{"gate", "layer.weight", "layer.bias"});
  check_close(moved[0].parameters().front(), values({5}));
  moved[0].layer = nn::Linear(1, 1);
  moved[0].gate = leaf({8});
  const nn::Module sliced = std::move(static_cast<nn::Module&>(moved[0]));
  CHECK(sliced.parameter_count() == 3);
  check_close(sliced.parameters().front(), values({8}));
}

DEVICE_TEST("a tied weight loads under either name, or under both if they agree") {
  Tied model;
  model.to(device);
  CHECK(names_of(model) == Names{"tokens.weight"});
  for (const Names& names :
       {Names{"tokens.weight"}, {"head.weight"}, {"tokens.weight", "head.weight"}}) {
    const Tensor w = Tensor::randn({3, 2});
    w[0][0] = NAN;
    Archive archive;
    for (const std::string& name : names) archive.tensors[name] = w.clone();
    model.load_from(archive);
    check_close(model.head.weight, w);
  }
  const Tensor before = model.head.weight.clone();
  const Archive differing{
      {{"tokens.weight", Tensor::ones({3, 2})}, {"head.weight", Tensor::zeros({3, 2})}}};
  CHECK_ERROR(R"("tokens.weight" and "head.weight" are one parameter)", model.load_from(differing));
  CHECK_ERROR("are one parameter", model.load_from(differing, "", {.partial = true}));
  CHECK_ERROR("tokens.weight: missing", model.load_from({}));
  check_close(model.head.weight, before);
}

DEVICE_TEST("a partial load takes what matches, and returns the rest") {
  Gated model;
  model.layer.bias = Tensor::zeros({2});
  model.to(device);
  const Archive archive{{{"m.layer.weight", Tensor::ones({2, 2})},
                         {"m.layer.bias", Tensor::ones({3})},
                         {"m.old", Tensor::ones({1})},
                         {"elsewhere", Tensor::ones({1})}}};
  const nn::LoadReport report = model.load_from(archive, "m.", {.partial = true});
  CHECK(report.missing == Names{"m.gate"});
  CHECK(report.extra == Names{"m.old"});
  CHECK(report.mismatched == Names{"m.layer.bias"});
  check_close(in_one_vector(model.parameters()), values({0, 0, 1, 1, 1, 1, 0, 0}));
}

TEST_CASE(
    "at length: a module takes 50,000 children, and an optimiser their parameters one by one") {
  struct Wide : nn::Module {
    using Module::add_module;
  } model;
  nn::SGD optimizer({});
  for (int n = 0; n < 50'000; ++n)
    optimizer.add_parameters({model.add_module(std::to_string(n), nn::Embedding(1, 1)).weight}, 0);
  CHECK(model.parameter_count() == 50'000);
  CHECK_ERROR("expected a new, non-empty name", model.add_module("777", nn::Dropout(0)));
  CHECK_ERROR("given twice", optimizer.add_parameters({model.parameters().back()}, 0));
}

DEVICE_TEST("steps too small for a half-precision weight add up, across a save and a load") {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    OneWeight model({dtype, device});
    nn::AdamW optimizer(model.parameters(), kSmallSteps);
    model.descend(optimizer, 9);
    Archive archive;
    model.save_to(archive, "model.");
    optimizer.save_to(archive, model);
    model.descend(optimizer, 991);
    model.check_is(0.8);

    const TemporaryFolder folder;
    save(folder / "run", archive);
    archive = load(folder / "run");
    OneWeight resumed({dtype, device});
    nn::AdamW again(resumed.parameters(), kSmallSteps);
    again.load_from(archive, resumed);
    resumed.load_from(archive, "model.");
    resumed.descend(again, 991);
    Archive first;
    Archive second;
    optimizer.save_to(first, model);
    again.save_to(second, resumed);
    CHECK(same(first.tensors.at("optimizer.weight.unrounded"),
               second.tensors.at("optimizer.weight.unrounded")));

    // As the first release saved it.
    REQUIRE(archive.tensors.erase("optimizer.weight.unrounded") == 1);
    again.load_from(archive, resumed);
    resumed.weight.detach() = 0.5;
    resumed.descend(again, 1000);
    resumed.check_is(0.3);
  }
}

DEVICE_TEST(
    "SGD keeps small steps too, in a captured step, and goes on from a value that was set") {
  OneWeight model({DType::bf16, device});
  nn::SGD optimizer(model.parameters(), {.learning_rate = 0x1p-12});
  model.weight.set_grad(Tensor::ones({7}));
  CapturedStep step(
      [&](const std::vector<Tensor>&) {
        optimizer.step();
        return Tensor();
      },
      device);
  for (int call = 0; call < 256; ++call) step();
  model.check_is(0.9375);
  model.weight.detach() = 4;
  for (int call = 0; call < 256; ++call) step();
  model.check_is(3.9375);
}
