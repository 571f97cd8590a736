// Patterns from functions. support/random_patterns.cpp mixes them with the other kinds.
#include <random>

#include "core/expr/bounder.hpp"
#include "core/expr/interpreter.hpp"
#include "core/pattern/plan_capacity.hpp"
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

Pattern window_function(int64_t length, int64_t width) {
  return Pattern::from_function({length, length}, [&](const auto& p) {
    return (p.key <= p.query) & (p.query - p.key < width);
  });
}

}  // namespace

TEST_CASE("the bounds of a function hold for every pair of a region") {
  using Function = Expr (*)(const Expr&, const Expr&);
  const std::vector<Function> functions{
      [](const Expr& i, const Expr& j) { return (i - 20) * (j - 9); },
      [](const Expr& i, const Expr& j) {
        return floor_divide(i - 17, j + 1) + floor_divide(j, -3);
      },
      [](const Expr& i, const Expr& j) { return (i - j) % 11 + j % (i + 1) + i % -4; },
      [](const Expr& i, const Expr& j) { return abs(i - 2 * j) - relu(j - 12.5); },
      [](const Expr& i, const Expr& j) { return where((i > 20) | (j == 7), -i, minimum(i, j)); },
      [](const Expr& i, const Expr& j) { return to_integer((i - 15) / (j - 10)) + (i != j); },
      [](const Expr& i, const Expr& j) { return (i * 9).to(DType::bf16) - 9 * i + sqrt(j - 5); },
      [](const Expr& i, const Expr& j) { return i * (int64_t{1} << 60) + j; }};
  const AttentionPair p = traced_pair(40, 40);
  std::mt19937 random(1);
  const auto range = [&] {
    const auto least = static_cast<int64_t>(random() % 32);
    return IntegerBounds{least, least + static_cast<int64_t>(random() % 8)};
  };
  int settled = 0;
  int wrong = 0;
  for (int trial = 0; trial < 8000; ++trial) {
    const Expr sees = functions[trial % 8](p.query, p.key) <= static_cast<int>(random() % 30) - 10;
    const Formula formula = formula_of("test", sees, {1, 1, 40, 40});
    const Region region{IntegerBounds{}, IntegerBounds{}, range(), range()};
    const Verdict verdict = Bounder(formula, {})(region);
    if (!verdict.is_settled()) continue;
    ++settled;
    Interpreter interpreter(formula);
    for (int64_t query = region[2].least; query <= region[2].most; ++query) {
      for (int64_t key = region[3].least; key <= region[3].most; ++key) {
        interpreter.run({0, 0, query, std::array{key}});
        wrong += (*interpreter.integers(formula.result()) != 0) == verdict.all ? 0 : 1;
      }
    }
  }
  CHECK(settled > 3000);
  CHECK(wrong == 0);
}

TEST_CASE("a window written as a function gets room for about its own tiles at a million tokens") {
  constexpr int64_t kLength = 1 << 20;
  const Pattern window = window_function(kLength, 512);
  const PlanCapacity room = plan_capacity(window, {128, 128});
  CHECK(room.tiles == kLength / 128 * 5 - 10);
  CHECK(room.partial == kLength / 128 * 2 - 4);
  CHECK(same(window.last_queries(3).mask(), Pattern::window(kLength, 512).last_queries(3).mask()));
}

GPU_TEST("at scale: a window written as a function attends as the built-in one does") {
  constexpr int64_t kLength = 1 << 20;
  const Tensor x = Tensor::randn({kLength, 64}, {DType::bf16, Device::cuda()});
  const TileGuard tile(64);
  CHECK(same(attention(x, x, x, window_function(kLength, 512)),
             attention(x, x, x, Pattern::window(kLength, 512))));
}

DEVICE_TEST("a mask function sees its tables as they were, and the pattern's own batch and heads") {
  Tensor limits = integers({1, 2, 3, 0, 4, 2}).reshape({2, 3}).to(device);
  const Pattern pattern = Pattern::from_function({2, 1, 3, 2, 5}, [&](const auto& p) {
    return (p.key < lookup(limits, p.batch, p.head)) | (p.key == p.position);
  });
  const Tensor expected = (Tensor::arange(5) < limits.to(Device::cpu()).reshape({2, 1, 3, 1, 1})) |
                          Pattern::window(5, 1).last_queries(2).mask();
  limits.fill_(0);
  CHECK(same(pattern.mask(), expected));
  const Tensor q = Tensor::randn({2, 4, 6, 2, 8}, device);
  const Tensor kv = Tensor::randn({2, 4, 3, 5, 8}, device);
  CHECK(same(attention(q, kv, kv, pattern), attention(q, kv, kv, Pattern::from_mask(expected))));
}

DEVICE_TEST("a mask function may look up an index, and every pair's lookups count") {
  const Tensor ids = Tensor::arange(300, {DType::i32, device});
  const auto made = [&](int64_t shift) {
    return Pattern::from_function({300, 300}, [&](const auto& p) {
      return (p.key < 0) & (lookup(ids, lookup(ids, p.key) + shift * (p.query == 299)) > 5);
    });
  };
  CHECK(sum(made(0).mask()).item<int>() == 0);
  CHECK_ERROR("lookup: expected an index in [0, 300), got 300", (made(1), ids.to_vector<int>()));
}

DEVICE_TEST("a mask function may have no pairs") {
  const Tensor x = Tensor::ones({0, 8}, device);
  const Tensor ids = Tensor::ones({0}, device);
  const Pattern none =
      Pattern::from_function({0, 0}, [&](const auto& p) { return lookup(ids, p.key) > 0; });
  CHECK(attention(x, x, x, none).shape() == x.shape());
  CHECK(none.layout(16).block_count() == 0);
}

GPU_TEST("a mask function may be made anew inside a captured step") {
  const Tensor x = Tensor::randn({300, 64}, {DType::bf16, Device::cuda()});
  const auto attend = [&](const std::vector<Tensor>& limit) {
    return attention(x, x, x, Pattern::from_function({300, 300}, [&](const auto& p) {
                       return (p.key <= p.query) | (p.key < lookup(limit[0], 0));
                     }));
  };
  CapturedStep step(attend);
  for (const double limit : {0, 70, 300, 129}) {
    const std::vector inputs{integers({limit}).to(Device::cuda())};
    CHECK(same(step(inputs), attend(inputs)));
  }
}

GPU_TEST("a mask function's tables lie on one device") {
  const Tensor here = Tensor::ones({4});
  const Tensor there = here.to(Device::cuda());
  CHECK_ERROR("each table", Pattern::from_function({4, 4}, [&](const auto& p) {
                return lookup(here, p.query) < lookup(there, p.key);
              }));
}

TEST_CASE("a misused mask function is an Error in the user's terms") {
  const auto made = [](const std::function<Expr(const AttentionPair&)>& sees,
                       const Shape& shape = {4, 4}) { return Pattern::from_function(shape, sees); };
  const auto causal = [](const auto& p) { return p.key <= p.query; };
  CHECK_ERROR("cannot depend on the score, as 0 < score does",
              made([](const auto& p) { return p.score > 0; }));
  CHECK_ERROR("to return a boolean, such as a comparison, got an integer: query - key",
              made([](const auto& p) { return p.query - p.key; }));
  CHECK_ERROR("by zero", made([](const auto& p) { return p.query % p.key == 0; }));
  CHECK_ERROR("undefined", made({}));
  CHECK_ERROR("[batch..., queries, keys]", made(causal, {4}));
  CHECK_ERROR("a length from 0", made(causal, {-1, 4}));
}
