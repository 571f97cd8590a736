// Converting and rearranging sparse tensors.
#include "op_table/op_case.hpp"
#include "ops/sparse/inputs.hpp"

namespace blksprs::testing {
namespace {

Tensor tiled(Tensor x, const Shape& counts) {
  for (int axis = -1; axis >= -std::ssize(counts); --axis) {
    if (x.dim() < -axis) x = x.unsqueeze(0);
    const int64_t count = *(counts.end() + axis);
    x = count == 0 ? x.slice(axis, 0, 0) : cat(std::vector(count, x), axis);
  }
  return x;
}

Tensor interleaved(const Tensor& x) { return stack({x, x, x}, -3).flatten(-4, -3); }

/// The part of x on another layout, in blocks of 8.
Layout other_layout(const Shape& shape) { return fixed_layout(shape, 8, 1); }
Tensor on_other_layout(const Tensor& x) { return x * stored_elements(other_layout(x.shape())); }

void add_rearranging_rows(OpTable& table) {
  const auto rearranging = [&](const std::string& name, const Function& f,
                               const Function& dense) -> OpCase& {
    return moving(table, name, f, dense)
        .on({sparse({2, 2, 6}, 4)})
        .on({sparse({2, 20, 20}, 16)})
        .on({sparse({3, 2, 48, 48}, 16)})
        .on({sparse({2, 6, 10}, 1)})
        .on({sparse({2, 256, 130}, 128)})
        .on({sparse({2, 0, 4}, 2)});
  };
  rearranging(
      "sparse transpose", [](Args x) { return transpose(x.sparse(0)); },
      [](Args x) { return x.dense(0).transpose(-2, -1); })
      .on({sparse({300, 520}, 256)})
      .on({sparse({3, 128, 192}, 64)})
      .on({sparse({100, 70}, 32)});
  for (const int size : {2, 32}) {
    rearranging(
        "adapt_layout to blocks of " + std::to_string(size),
        [=](Args x) { return adapt_layout(x.sparse(0), size); }, [](Args x) { return x.dense(0); });
  }
  rearranging(
      "adapt_layout onto a layout",
      [](Args x) { return adapt_layout(x.sparse(0), other_layout(x.sparse(0).shape())); },
      [](Args x) { return on_other_layout(x.dense(0)); });
  for (const Shape& counts : {Shape{2, 1, 2, 3}, {1, 2, 0, 1}}) {
    rearranging(
        "repeat by " + to_string(counts), [=](Args x) { return repeat(x.sparse(0), counts); },
        [=](Args x) { return tiled(x.dense(0), counts); });
  }
  const Shape counts{1, 2, 2, 1};
  rearranging(
      "repeat onto a layout",
      [=](Args x) {
        return repeat(x.sparse(0), counts, other_layout(tiled(x.dense(0), counts).shape()));
      },
      [=](Args x) { return on_other_layout(tiled(x.dense(0), counts)); });
  rearranging(
      "repeat_interleave", [](Args x) { return repeat_interleave(x.sparse(0), 3); },
      [](Args x) { return interleaved(x.dense(0)); });
  rearranging(
      "repeat_interleave onto a layout",
      [](Args x) {
        return repeat_interleave(x.sparse(0), 3, other_layout(interleaved(x.dense(0)).shape()));
      },
      [](Args x) { return on_other_layout(interleaved(x.dense(0))); });
  for (const int dim : {-1, -2}) {
    const std::string along = dim == -1 ? " columns" : " rows";
    rearranging(
        "split" + along, [=](Args x) { return split(x.sparse(0), 2, dim); },
        [=](Args x) { return stack(chunk(x.dense(0), 2, dim), -3).flatten(-4, -3); });
    rearranging(
        "merge" + along, [=](Args x) { return merge(x.sparse(0), 2, dim); },
        [=](Args x) { return cat(chunk(x.dense(0), 2, -3), dim); });
  }
}

void add_conversion_rows(OpTable& table) {
  const std::vector exact{DType::i32, DType::i64, DType::boolean};
  const Tensor matrix = values({1, 2, 3, 4, 5, 6, 7, 8, 9}, {3, 3});
  for (const int size : {1, 2, 16, 256}) {
    const auto layout_for = [size](const Tensor& x) {
      return chequered(x.size(-2), x.size(-1), size);
    };
    OpCase& row = table
                      .row("to_sparse at block size " + std::to_string(size),
                           [=](Args x) { return to_sparse(x[0], layout_for(x[0])); })
                      .equals([=](Args x) { return x[0] * Pattern(layout_for(x[0])).mask(); })
                      .on({normal({2, 3, 5})})
                      .on({normal({2, 2, 48, 32}, 3)})
                      .on({normal({270, 41}, 3)})
                      .on({normal({2, 0, 5})})
                      .also(exact);
    if (size == 2) row.gives({matrix}, values({1, 2, 0, 4, 5, 0, 0, 0, 9}, {3, 3}));
  }
  table.row("to_dense", [](Args x) { return to_dense(x.sparse(0), -1); })
      .gives({to_sparse(matrix, chequered(3, 3, 2))},
             values({1, 2, -1, 4, 5, -1, -1, -1, 9}, {3, 3}))
      .on({sparse({2, 3, 5}, 2)})
      .on({sparse({2, 3, 50, 70}, 16)})
      .on({sparse({128, 64}, 32)})
      .on({sparse({0, 8, 8}, 4)})
      .also(exact);
  // The logarithm of the zero padding is -∞, and its gradient there NaN.
  table
      .row("a function of the values",
           [](Args x) {
             return BlksprsTensor(x.sparse(0).layout(), log(abs(x.sparse(0).values())));
           })
      .gives({to_sparse(values({1, 1, 2}, {1, 3}), Layout::full({1, 3}, 2))},
             values({0, 0, 0.6931472}, {1, 3}))
      .on({sparse({2, 3, 5}, 2)})
      .on({[] {
        return to_sparse(positive({20, 20})().dense(), Layout::full({20, 20}, 16));
      }});
}

}  // namespace

void add_block_rows(OpTable& table) {
  add_conversion_rows(table);
  add_rearranging_rows(table);
}

}  // namespace blksprs::testing
