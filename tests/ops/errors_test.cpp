// Bad input gets an Error that says what was wrong.
#include <cmath>

#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

TEST_CASE("bad tensors are refused") {
  const Tensor x = Tensor::zeros({2, 3});
  CHECK_ERROR("negative extent", Tensor::zeros({2, -1}));
  CHECK_ERROR("too many elements", Tensor::zeros({1LL << 40, 1LL << 40}));
  CHECK_ERROR("expected 6 values for shape [2, 3], got 1", Tensor::from_vector({1}, {2, 3}));
  CHECK_ERROR("floating", Tensor::randn({1}, DType::i32));
  CHECK_ERROR("floating", Tensor::zeros({1}, {.dtype = DType::i32, .requires_grad = true}));
  CHECK_ERROR("null pointer", Tensor::from_blob(nullptr, {1}));
  CHECK_ERROR("stride", Tensor::from_blob(x.data<float>(), {2}, {-1}, {}));
  CHECK_ERROR("aligned", Tensor::from_blob(static_cast<char*>(x.data<void>()) + 1, {1}));
  CHECK_ERROR("cannot use cuda:99", Tensor::zeros({1}, Device::cuda(99)));
  CHECK_ERROR("undefined", Tensor().shape());
  CHECK_ERROR("one element", x.item<float>());
  CHECK_ERROR("asked for f64, the tensor is f32", x.data<double>());
  CHECK_ERROR("dim 2 is out of range for shape [2, 3]", x.size(2));
  CHECK_ERROR("cannot arrange the 6 elements", x.reshape({4, -1}));
  CHECK_ERROR("cannot expand", x.expand({2, 4}));
  CHECK_ERROR("each axis once", x.permute({0, 0}));
  CHECK_ERROR("index 2 is out of range", x[2]);
  CHECK_ERROR("share memory", x[0].expand({2, 3}).fill_(1));
  CHECK_ERROR("broadcasts to [3]", x[0] += x);
}

TEST_CASE("bad operands are refused") {
  const Tensor x = Tensor::zeros({2, 3});
  const Tensor ids = integers({0, 1});
  CHECK_ERROR("add: shapes [2, 3] and [2] do not broadcast", x + ids);
  CHECK_ERROR("add: the second operand is undefined", x + Tensor());
  CHECK_ERROR("i64 can hold, got 0.5", ids * 0.5);
  CHECK_ERROR("divide: expected a floating tensor", ids / 2);
  CHECK_ERROR("exp: expected x to be floating, got i64", exp(ids));
  CHECK_ERROR("condition to be boolean", where(x, 1, 0));
  CHECK_ERROR("differ only in dim 0", cat({x, ids}));
  CHECK_ERROR("expected elements", max(Tensor::zeros({0})));
  CHECK_ERROR("got [2, 3] and [2, 3]", matmul(x, x));
  CHECK_ERROR("matmul: expected b to be f32, got f16", matmul(x, x[0].to(DType::f16)));
  CHECK_ERROR("weight of shape [3]", layer_norm(x, x));
  CHECK_ERROR("targets of shape [2]", cross_entropy(x, integers({0})));
  CHECK_ERROR("from 0 to 1", dropout(x, NAN));
  CHECK_ERROR("f32, f16 or bf16", Autocast(DType::i32));
}

DEVICE_TEST("a bad index is an error, and the next call works") {
  const Tensor table = Tensor::ones({3, 4}, device);
  for (const double bad : {-1.0, 4.0, 0x1p32 + 1}) {
    const Tensor ids = integers({0, bad, 2}).to(device);
    const std::string text = "got " + std::to_string(static_cast<int64_t>(bad)) + " at position 1";
    CHECK_ERROR(text, numbers_of(embedding(table.transpose(0, 1), ids)));
    CHECK_ERROR(text, numbers_of(gather(table, 1, ids.unsqueeze(1))));
    CHECK_ERROR(text, cross_entropy(table, ids).item<float>());
  }
  CHECK(sum(embedding(table, integers({2}).to(device))).item<float>() == 4);
  CHECK(cross_entropy(table, integers({-100, -100, -100}).to(device)).item<float>() == 0);
}

TEST_CASE("bad layouts and patterns are refused") {
  for (const int size : {0, 12, 512}) {
    CHECK_ERROR("1, 2, 4, 8, 16, 32, 64, 128 or 256", Layout::full({4, 4}, size));
    CHECK_ERROR("1, 2, 4, 8, 16, 32, 64, 128 or 256", Pattern::causal(4).layout(size));
  }
  const Layout layout = Layout::full({2, 4, 4}, 2);
  CHECK_ERROR("outside the grid", Layout::from_blocks({4, 4}, 2, {{0, 2}}));
  CHECK_ERROR("of shape [3, 2]", Layout::from_grid(Tensor::ones({2, 2}), 2, {5, 4}));
  CHECK_ERROR("one block size", layout | Layout::full({2, 4, 4}, 4));
  CHECK_ERROR("values of shape [8, 2, 2]", BlksprsTensor(layout, Tensor::zeros({7, 2, 2})));
  CHECK_ERROR("layout for shape [3, 2, 4, 4]", to_sparse(Tensor::zeros({3, 2, 4, 4}), layout));
  CHECK_ERROR("layout for shape [2, 4, 5]", to_sparse(Tensor::zeros({2, 4, 5}), layout));
  CHECK_ERROR("width to be 1 or more", Pattern::window(4, 0));
  CHECK_ERROR("got -1", Pattern::documents({3, -1}));
  CHECK_ERROR("from 0 to 4, got 5", Pattern::padded(integers({5}), 4));
  CHECK_ERROR("same lengths", Pattern::causal(4) & Pattern::causal(5));
}

TEST_CASE("a pattern too large to walk is refused") {
  Pattern chain = Pattern::causal(4);
  for (int n = 0; n < 4095; ++n) chain = ~chain;
  CHECK(same(chain.mask(), ~Pattern::causal(4).mask()));
  CHECK_ERROR("at most 4096 parts and operators, got 4097", ~chain);
  CHECK_ERROR("got 4097", chain.last_queries(1));
  Pattern doubled = Pattern::causal(4);
  for (int n = 0; n < 10; ++n) doubled = doubled | ~doubled;
  CHECK_ERROR("got 6142", doubled & ~doubled);
}

TEST_CASE("a tile smaller than any kernel's is refused") {
  CHECK_ERROR("TileGuard: expected 16 rows or more", TileGuard(15));
  CHECK_ERROR("got -64", TileGuard(-64));
}

TEST_CASE("bad attention arguments are refused") {
  const Tensor x = Tensor::zeros({2, 3, 40, 8});
  const Pattern causal = Pattern::causal(40);
  CHECK_ERROR("for 64 queries and 64 keys, but the tensors have 40 and 40",
              attention(x, x, x, Pattern::causal(64)));
  CHECK_ERROR("k of shape [2, 3, 40, 8]", attention(x, x.slice(3, 0, 4), x, causal));
  CHECK_ERROR("v to be f32, got f16", attention(x, x, x.to(DType::f16), causal));
  CHECK_ERROR("head size from 1 to 576", attention(x, x, Tensor::zeros({2, 3, 40, 577}), causal));
  CHECK_ERROR("no batch axes, or [2, 3]", attention(x, x, x, Layout::full({2, 40, 40}, 8)));
  CHECK_ERROR("no batch axes, or [2, 3]",
              attention(x, x, x, Pattern::padded(integers({1, 2, 3}), 40)));
  CHECK_ERROR("pattern is undefined", attention(x, x, x, Pattern()));
  CHECK_ERROR("finite scale", attention(x, x, x, causal, {.scale = INFINITY}));
  CHECK_ERROR("out of shape", attention_into(x[0], x, x, x, causal));
}

TEST_CASE("bad attention options are refused") {
  const Tensor x = Tensor::zeros({2, 6, 40, 8});
  const Pattern causal = Pattern::causal(40);
  const auto with = [&](const AttentionOptions& options) {
    return attention(x, x, x, causal, options);
  };
  CHECK_ERROR("heads that divides q's 6", attention(x, x.slice(1, 0, 4), x.slice(1, 0, 4), causal));
  CHECK_ERROR("v of shape [2, 3, 40, 8]", attention(x, x.slice(1, 0, 3), x, causal));
  for (const Shape& shape : {Shape{6, 40, 40}, {2, 40}, {2, 3, 40, 40}, {40, 41}}) {
    CHECK_ERROR("bias for scores [2, 6, 40, 40]", with({.bias = Tensor::zeros(shape)}));
    CHECK_ERROR("masked_out for scores",
                with({.masked_out = BlksprsTensor::zeros(Layout::full(shape, 8), DType::boolean)}));
  }
  for (const Shape& shape : {Shape{1, 40}, {40, 1}}) {  // only a dense bias may have these
    const Layout layout = Layout::full(shape, 8);
    CHECK_ERROR("bias for scores [2, 6, 40, 40]", with({.bias = BlksprsTensor::zeros(layout)}));
    CHECK_ERROR("masked_out for scores",
                with({.masked_out = BlksprsTensor::zeros(layout, DType::boolean)}));
  }
  CHECK_ERROR("bias is undefined", with({.bias = Tensor()}));
  CHECK_ERROR("masked_out to be boolean",
              with({.masked_out = BlksprsTensor::zeros(Layout::full({40, 40}, 8))}));
  CHECK_ERROR("alibi_slopes that broadcast to the heads [2, 6]",
              with({.alibi_slopes = alibi_slopes(2)}));
  for (const double cap : {0.0, -1.0, 1e300, double{NAN}})
    CHECK_ERROR("soft_cap", with({.soft_cap = cap}));

  const Tensor at = Tensor::arange(40, DType::i32);
  const auto related = [&](int64_t rows, const std::vector<Relation>& relations) {
    return with({.relative = RelativeEmbeddings{Tensor::zeros({rows, 8}), relations}});
  };
  CHECK_ERROR("1 to 8 relations, got 0", related(1, {}));
  CHECK_ERROR("1 to 8 relations, got 9", related(9, std::vector(9, Relation{at, at})));
  CHECK_ERROR("relative table [5, 8]", related(4, {{at, at, -1, 1}, {at, at, 0, 1}}));
  CHECK_ERROR("lo <= hi", related(1, {{at, at, 1, 0}}));
  CHECK_ERROR("lo <= hi", related(1, {{at, at, INT64_MIN, INT64_MAX}}));
  CHECK_ERROR("relation 0's key for positions [2, 6, 40]", related(1, {{at, at.slice(0, 0, 1)}}));
  CHECK_ERROR("relation 0's query", related(1, {{at.to(DType::f32), at}}));
  CHECK_ERROR("relation 0's key_valid to be boolean", related(1, {{at, at, 0, 0, {}, at}}));

  CHECK_ERROR("even number of the 8 columns", rotary(x, {.size = 3}));
  CHECK_ERROR("positive base", rotary(x, {.base = 0}));
  CHECK_ERROR("positions for positions [2, 6, 40]", rotary(x, at.expand({6, 40})));
  const BlksprsTensor sparse = to_sparse(x, Layout::full({40, 8}, 8));
  CHECK_ERROR("layout for shape [2, 6, 40, 8]",
              attention(sparse, sparse, sparse, causal, {}, Layout::full({40, 40}, 8)));
}

TEST_CASE("bad sparse operands are refused") {
  const BlksprsTensor x = BlksprsTensor::ones(Layout::full({2, 8, 12}, 4));
  const BlksprsTensor index = BlksprsTensor::zeros(x.layout(), DType::i32);
  const Layout diagonal = Layout::from_blocks({2, 8, 12}, 4, {{0, 0}});
  CHECK_ERROR("blocks of 4, got 2", x + adapt_layout(x, 2));
  CHECK_ERROR("broadcasts to [2, 8, 12], got [5]", x * Tensor::ones({5}));
  CHECK_ERROR("got [2, 8, 12] and [2, 8, 12]", matmul(x, x));
  CHECK_ERROR("to be f32, got f16", matmul(x, transpose(x).to(DType::f16)));
  CHECK_ERROR("blocks of 2, got 4", matmul(x, transpose(x), Layout::full({8, 8}, 2)));
  CHECK_ERROR("layout for shape [2, 8, 8]", matmul(x, transpose(x), diagonal));
  CHECK_ERROR("column of shape [2, 8, 1]", row_wise_add(x, Tensor::ones({2, 8, 12})));
  CHECK_ERROR("for 8 queries and 8 keys", softmax(x, Pattern::causal(8)));
  CHECK_ERROR("a count for each axis", repeat(x, {2, 2}));
  CHECK_ERROR("counts of 0 or more", repeat_interleave(x, -1));
  CHECK_ERROR("divide the extent 12, got 5", split(x, 5));
  CHECK_ERROR("rows or columns", merge(x, 2, 0));
  CHECK_ERROR("only the batch axes", x.reshape({2, 12, 8}));
  CHECK_ERROR("full or empty", to_sparse_row_striped(to_dense(x), diagonal));
  CHECK_ERROR("i32 or i64", gather(x, 2, x));
  CHECK_ERROR("indices within [2, 8, 4]", scatter(x, 1, index, Layout::full({2, 8, 4}, 4)));
  CHECK_ERROR("on a given layout", scatter_reduce(adapt_layout(x, diagonal), 2, index, diagonal));
  CHECK_ERROR("f's result of shape", apply_row_wise(x, [](const Tensor& rows) { return rows[0]; }));
  CHECK_ERROR("x is undefined", transpose(BlksprsTensor()));
  CHECK_ERROR("k from 0 to 12", topk(to_dense(x), 13));
  CHECK_ERROR("counted from 0", bincount(integers({1, -1})));
  CHECK_ERROR("my_op: expected x to be f64, got f32", check_dtype("my_op", "x", x, DType::f64));
}

DEVICE_TEST("a bad sparse index is an error at once, and harmless under NoValidation") {
  const Layout layout = Layout::full({2, 20, 20}, 16);
  const BlksprsTensor x = BlksprsTensor::ones(layout, device);
  for (const double bad : {-1.0, 20.0, 0x1p32 + 1}) {
    const Tensor dense = Tensor::zeros({2, 20, 20}, {DType::i64, device});
    const BlksprsTensor zeros = to_sparse(dense, layout);
    dense[1][17][3].fill_(bad);
    const BlksprsTensor index = to_sparse(dense, layout);
    const std::string text =
        "got " + std::to_string(static_cast<int64_t>(bad)) + " at position [1, 17, 3]";
    for (const int dim : {0, 1, 2}) {
      CHECK_ERROR(text, gather(x, dim, index));
      CHECK_ERROR(text, scatter(x, dim, index, layout));
      CHECK_ERROR(text, Layout::distribution(index, dim, x.shape()));
      const NoValidation unchecked;
      CHECK(sum(gather(x, dim, index)).item<int>() == 799);
      CHECK(sum(scatter_reduce(x, dim, index, layout)).item<int>() == 799);
      CHECK(sum(scatter(x, dim, index, layout)).item<int>() == (dim == 0 ? 400 : 40));
    }
    CHECK_ERROR(text, gather_mdi(x, zeros, index, zeros));
    CHECK_ERROR("at position 0",
                numbers_of(index_add(dense, 1, dense[1][17][3], dense.slice(1, 0, 1))));
  }
}

GPU_TEST("mixed devices are refused") {
  const Tensor host = Tensor::zeros({2, 2});
  const Tensor gpu = host.to(Device::cuda());
  CHECK_ERROR("on cuda:0, got it on cpu", gpu + host);
  CHECK_ERROR("on cuda:0, got it on cpu", matmul(gpu, host));
  CHECK_ERROR("on cuda:0, got it on cpu", embedding(gpu, integers({0})));
  CHECK_ERROR("on cuda:0, got it on cpu", attention(gpu, host, gpu, Pattern::causal(2)));
}
