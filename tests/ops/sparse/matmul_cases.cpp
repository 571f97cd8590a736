// Products in every mix of sparse and dense.
#include "op_table/op_case.hpp"

namespace blksprs::testing {
namespace {

struct Operands {
  Shape a;
  Shape b;
  int block_size;
};

std::vector<Operands> operand_shapes() {
  return {{{2, 3, 5}, {5, 3}, 2},           {{7, 9}, {9, 6}, 1},
          {{2, 1, 21, 30}, {3, 30, 19}, 8}, {{2, 50, 70}, {2, 70, 37}, 16},
          {{96, 160}, {3, 160, 64}, 32},    {{2, 130, 200}, {200, 192}, 64},
          {{256, 300}, {300, 136}, 128},    {{260, 270}, {270, 140}, 256},
          {{20, 600}, {600, 20}, 16},       {{4, 0}, {0, 4}, 16},
          {{0, 16}, {16, 16}, 16}};
}

/// The result's layout for two dense operands from `operand_shapes`; it has no batch axes.
Layout out_layout(Args x) {
  const Shape a = x.list[0].shape();
  const std::vector<Operands> all = operand_shapes();
  const auto found =
      std::find_if(all.begin(), all.end(), [&](const Operands& known) { return known.a == a; });
  return fixed_layout({*(a.end() - 2), x.list[1].shape().back()}, found->block_size, 2);
}

void add_product(OpTable& table, bool sparse_a, bool sparse_b, bool onto_layout) {
  const auto kind = [](bool is_sparse) { return std::string(is_sparse ? "sparse" : "dense"); };
  const auto f = [=](Args x) -> AnyTensor {
    if (onto_layout) return matmul(x.list[0], x.list[1], out_layout(x));
    if (sparse_a && sparse_b) return matmul(x.sparse(0), x.sparse(1));
    return sparse_a ? matmul(x.sparse(0), x[1]) : matmul(x[0], x.sparse(1));
  };
  OpCase& row = table.row("matmul of " + kind(sparse_a) + " and " + kind(sparse_b) +
                              (onto_layout ? " onto a layout" : ""),
                          f);
  row.equals([=](Args x) {
    const Tensor all = matmul(x.dense(0), x.dense(1));
    return onto_layout ? all * stored_elements(out_layout(x)) : all;
  });
  row.on_every(kProductKernels);
  for (const auto& [a, b, size] : operand_shapes()) {
    row.on({sparse_a ? sparse(a, size) : normal(a), sparse_b ? sparse(b, size, 1) : normal(b)});
  }
}

}  // namespace

void add_sparse_matmul_rows(OpTable& table) {
  for (int mix = 1; mix < 8; ++mix)
    add_product(table, (mix & 1) != 0, (mix & 2) != 0, (mix & 4) != 0);
  const Function dense = [](Args x) { return linear(x.dense(0), x.dense(1), x[2]); };
  table.row("linear on a sparse input", [](Args x) { return linear(x.sparse(0), x[1], x[2]); })
      .equals(dense)
      .on({sparse({2, 3, 5}, 2), normal({3, 5}), normal({3})})
      .on({sparse({2, 70, 96}, 32), normal({50, 96}), normal({50})});
  table.row("linear with a sparse weight", [](Args x) { return linear(x[0], x.sparse(1), x[2]); })
      .equals(dense)
      .on({normal({2, 3, 5}), sparse({3, 5}, 2), normal({3})})
      .on({normal({2, 70, 96}), sparse({50, 96}, 16), normal({50})})
      .on({normal({96}), sparse({130, 96}, 64), normal({130})})
      .on_every(kProductKernels);
}

}  // namespace blksprs::testing
