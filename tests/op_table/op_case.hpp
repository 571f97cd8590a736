// The op table: one row for each op, from which checks.cpp makes all of that op's tests.
#pragma once

#include <limits>
#include <utility>

#include "support/support.hpp"

namespace blksprs::testing {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// An op's inputs. `x[n]` is a dense one.
struct Arguments {
  Tensor operator[](size_t n) const { return list.at(n).dense(); }
  BlksprsTensor sparse(size_t n) const { return list.at(n).sparse(); }
  /// Either kind, in dense form.
  Tensor dense(size_t n) const { return dense_form(list.at(n)); }
  /// Whether each element of a sparse one is stored.
  Tensor stored(size_t n) const { return stored_elements(sparse(n).layout()); }
  std::vector<AnyTensor> list;
};
using Args = const Arguments&;
using Function = std::function<AnyTensor(Args)>;

/// Draws an input on the CPU. Floating ones are f64, and are converted to the type under test.
using Input = std::function<AnyTensor()>;
Input normal(const Shape& shape, double spread = 1, double centre = 0);
Input positive(const Shape& shape);
Input indices(const Shape& shape, int64_t extent, DType dtype = DType::i64);
Input flags(const Shape& shape);
/// The same shape, block size and `variant` give the same layout, with about 60% of the blocks.
Layout fixed_layout(const Shape& shape, int block_size, int variant = 0);
Input sparse(const Shape& shape, int block_size, int variant = 0, double spread = 2);
Input sparse_indices(const Shape& shape, int block_size, int64_t extent, DType dtype = DType::i32);

inline Tensor small_matrix() { return values({1, 5, 3, 4, 2, 6}, {2, 3}); }

/// A value in [0, count) for each position of a shape, scattered but fixed.
Tensor scattered(const Shape& shape, int64_t count, int variant = 0);

struct OpCase {
  OpCase(std::string op_name, Function op) : name(std::move(op_name)), f(std::move(op)) {}

  /// Inputs and their result, to seven digits. A sparse result is compared in dense form.
  OpCase& gives(std::vector<AnyTensor> inputs, Tensor result) {
    known.emplace_back(std::move(inputs), std::move(result));
    return *this;
  }
  /// The same function, put together from other ops.
  OpCase& equals(Function other) {
    definition = std::move(other);
    return *this;
  }
  /// A set of random inputs. The first set is small: gradcheck uses it.
  OpCase& on(std::vector<Input> inputs) {
    input_sets.push_back(std::move(inputs));
    return *this;
  }
  /// Types to test beside the four floating ones.
  OpCase& also(std::vector<DType> types) {
    other_types = std::move(types);
    return *this;
  }
  OpCase& without_gradient() {
    differentiable = false;
    return *this;
  }
  /// Runs each of these tensor-core kernels, and not only the one that the library picks.
  OpCase& on_every(std::vector<KernelChoice> choices) {
    kernels = std::move(choices);
    return *this;
  }
  /// For a row whose CUDA kernels are compiled for it alone, which is most of its tests' time. They
  /// then take only the last set of inputs, and each kernel only one of f16 and bf16.
  OpCase& with_own_kernels() {
    has_own_kernels = true;
    return *this;
  }

  std::string name;
  Function f;
  std::vector<std::pair<std::vector<AnyTensor>, Tensor>> known;
  Function definition;
  std::vector<std::vector<Input>> input_sets;
  std::vector<DType> other_types;
  bool differentiable = true;
  bool has_own_kernels = false;
  std::vector<KernelChoice> kernels{{}};
};

class OpTable {
 public:
  OpCase& row(std::string name, Function f) {
    return rows.emplace_back(std::move(name), std::move(f));
  }
  std::vector<OpCase> rows;
};

// The table's sections, which lie in tests/ops.
void add_elementwise_rows(OpTable& table);
void add_view_rows(OpTable& table);
void add_shifting_rows(OpTable& table);
void add_indexing_rows(OpTable& table);
void add_sorting_rows(OpTable& table);
void add_reduction_rows(OpTable& table);
void add_rotary_rows(OpTable& table);
void add_matmul_rows(OpTable& table);
void add_normalization_rows(OpTable& table);
void add_softmax_rows(OpTable& table);
void add_random_rows(OpTable& table);
void add_fused_rows(OpTable& table);
void add_sparse_elementwise_rows(OpTable& table);
void add_sparse_row_rows(OpTable& table);
void add_block_rows(OpTable& table);
void add_sparse_indexing_rows(OpTable& table);
void add_sparse_matmul_rows(OpTable& table);
void add_attention_rows(OpTable& table);
void add_attention_option_rows(OpTable& table);
void add_attention_score_rows(OpTable& table);
void add_selection_rows(OpTable& table);
void add_page_rows(OpTable& table);

}  // namespace blksprs::testing
