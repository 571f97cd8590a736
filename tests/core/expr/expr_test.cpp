// Tracing and printing expressions.
#include "core/expr/node.hpp"
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

template <class T>
concept HasExp = requires(T x) {
  blksprs::exp(x);
};

static_assert(!std::is_constructible_v<bool, Expr>);
static_assert(HasExp<Expr> && !HasExp<double>);
static_assert(std::is_same_v<decltype(maximum(1, 2)), Tensor>);
static_assert(std::is_same_v<decltype(where(Tensor(), 1, 2.0)), Tensor>);

}  // namespace

TEST_CASE("an expression prints as C++ would write it") {
  const AttentionPair p = traced_pair(3, 5);
  CHECK(to_string(p.score - 0.5 * abs(p.query - p.key)) == "score - 0.5 * abs(query - key)");
  CHECK(to_string(-(p.position - (p.key - 1)) / -2) == "-(query + 2 - (key - 1)) / -2");
  CHECK(to_string((p.key <= p.query) & ((p.head == 0) | (p.batch % 2 > 0))) ==
        "(key <= query) & ((head == 0) | (0 < batch % 2))");
  CHECK(to_string(lookup(Tensor::ones({4, 6}), p.head, to_integer(p.score)).to(DType::bf16)) ==
        "lookup(f32[4, 6], head, to_integer(score)).to(bf16)");
}

TEST_CASE("parts that an expression shares are printed once") {
  Expr x = traced_pair(1, 1).score;
  for (int n = 0; n < 200; ++n) x = x * x;
  CHECK(to_string(x).starts_with("x1 = score * score * (score * score)"));
  CHECK(to_string(x).size() < 4000);
}

TEST_CASE("a misused expression is an Error that shows the culprit") {
  const AttentionPair p = traced_pair(1, 1);
  const Tensor table = Tensor::ones({4, 6});
  CHECK_ERROR("one index for each axis of the table [4, 6], got 1", lookup(table, p.key));
  CHECK_ERROR("got a floating number: key / 2; see to_integer", lookup(table, 0, p.key / 2));
  CHECK_ERROR("undefined", lookup(Tensor()));
  CHECK_ERROR("the condition to be a boolean, got an integer: key", where(p.key, 1, 2));
  CHECK_ERROR("&: expected each operand to be a boolean", p.key & (p.query > 0));
  CHECK_ERROR("~: expected", ~p.key);
  CHECK_ERROR("%: expected each operand to be an integer", p.score % 2);
  CHECK_ERROR("use &, | and ~", (p.key > 0) + (p.query > 0));
  CHECK_ERROR("by zero", floor_divide(p.key, 0));
  CHECK_ERROR("low <= high", clamp(p.score, 1, 0));
  const auto grow_without_end = [&] {
    for (Expr x = p.score;;) x += 1;
  };
  CHECK_ERROR("at most 1024", grow_without_end());
}
