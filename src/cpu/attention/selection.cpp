// With f the score function, over the visible rows n of k and the heads h of a pack:
//   s[n] = Σₕ f(scale q[h]·k[n])        score of block b = Σₙ s[n] × #{j < span: (n + j) / r = b}
// in which r is the rows in a block.
//
// Tiling: one query at a time. Each product is a dot product of its own, since a matrix product may
// round equal rows of k differently, and so break their tie.
#include "core/kernels/attention/selection.hpp"

#include "core/kernels/dense/reduction.hpp"
#include "core/pattern/pattern_node.hpp"
#include "core/tensor/checks.hpp"
#include "cpu/attention/scores.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

struct Candidate {
  /// Whether it is chosen before the other.
  bool operator<(const Candidate& other) const {
    if (std::isnan(score) != std::isnan(other.score)) return std::isnan(score);
    return score > other.score || (!(score < other.score) && block < other.block);
  }

  int32_t block;
  double score;
};

/// In ascending order. `sums` are those of the visible `rows`.
template <class T>
std::vector<Candidate> scored_blocks(const ChoiceProblem& problem, const std::vector<int64_t>& rows,
                                     const Matrix<T>& sums) {
  const int64_t size = problem.rows_per_block;
  std::vector<Candidate> blocks;
  for (int64_t n = 0; n < std::ssize(rows); ++n) {
    if (sums(0, n) == -kInfinity<T>) continue;
    const int64_t end = rows[n] + problem.span;
    for (int64_t block = rows[n] / size; block * size < end; ++block) {
      if (blocks.empty() || block > blocks.back().block)
        blocks.push_back({static_cast<int32_t>(block), 0});
      const int64_t overlap = std::min(end, block * size + size) - std::max(rows[n], block * size);
      blocks.end()[block - blocks.back().block - 1].score +=
          static_cast<double>(overlap) * sums(0, n);
    }
  }
  return blocks;
}

void write_best(std::vector<Candidate> blocks, std::span<const int32_t> always,
                std::span<int32_t> places) {
  std::erase_if(blocks,
                [&](const Candidate& own) { return std::ranges::count(always, own.block); });
  const auto end = blocks.begin() + std::min(std::ssize(blocks), std::ssize(places));
  std::nth_element(blocks.begin(), end, blocks.end());
  const auto filled =
      std::ranges::transform(blocks.begin(), end, places.begin(), &Candidate::block);
  std::sort(places.begin(), filled.out);
  std::fill(filled.out, places.end(), -1);
}

template <class T>
void choose_as(const ChoiceProblem& problem, const Tensor& chosen) {
  const AttentionProblem& of = problem.scores;
  const Rows<T> q(of.q);
  const Tensor whole_k = copy_of(of.k, kTypeOf<T>);
  if (problem.k_remainder.defined())
    apply(ElementOp::add, kTypeOf<T>, whole_k, {whole_k, problem.k_remainder});
  const Rows<T> k(whole_k);
  const Scores<T> scores(of);
  const int64_t queries = of.q.size(2);
  const int64_t rows = of.k.size(2);
  const int64_t count = chosen.size(2);
  const int64_t given = problem.always.size(1);

  const auto sums_of = [&](VisiblePairs& pairs, std::optional<Interpreter>& interpreter) {
    Matrix<T> sums = Matrix<T>::Zero(1, std::ssize(pairs.keys));
    Matrix<T> own = sums;
    for (const int64_t end = pairs.head + problem.pack_heads; pairs.head < end; ++pairs.head) {
      const auto query = q[pairs.head * queries + pairs.query];
      for (int64_t n = 0; n < own.size(); ++n)
        own(0, n) = (query * k[pairs.head / of.group() * rows + pairs.keys[n]]).sum();
      own *= static_cast<T>(of.scale);
      if (interpreter) scores.apply(*interpreter, pairs, own);
      sums += own;
    }
    return sums;
  };
  const int64_t cost = problem.pack_heads * rows * of.q.size(3);
  parallel_for(chosen.size(0) * queries, cost, [&](int64_t begin, int64_t end) {
    std::optional<Interpreter> interpreter;
    if (of.score.is_given()) interpreter.emplace(scores.formula());
    for (int64_t task = begin; task < end; ++task) {
      VisiblePairs pairs{task / queries * problem.pack_heads, task % queries};
      for (const Interval& run :
           visible_keys(node_of(of.pattern), of.pattern_batch(pairs.head), pairs.query)) {
        for (int64_t key = run.begin; key < run.end; ++key) {
          pairs.columns.push_back(std::ssize(pairs.keys));
          pairs.keys.push_back(key);
        }
      }
      write_best(scored_blocks(problem, pairs.keys, sums_of(pairs, interpreter)),
                 std::span(problem.always.data<const int32_t>() + pairs.query * given, given),
                 std::span(chosen.data<int32_t>() + task * count, count).subspan(given));
    }
  });
}

class Selection : public SelectionKernels {
  Tensor sorted(const Tensor& blocks, int64_t block_count, int64_t count) const override {
    const Rows<int64_t> given(blocks);
    Tensor result = filled({blocks.size(0), count}, -1, DType::i32, Device::cpu());
    std::vector<int32_t> own;
    for (int64_t row = 0, position = 0; row < blocks.size(0); ++row) {
      own.clear();
      for (int64_t n = 0; n < blocks.size(1); ++n, ++position) {
        const int64_t block = given.data()[position];
        if (block >= block_count) fail_index(kSelectedOp, block, position, block_count);
        if (block >= 0) own.push_back(static_cast<int32_t>(block));
      }
      std::ranges::sort(own);
      std::ranges::unique_copy(own, result.data<int32_t>() + row * count);
    }
    return result;
  }

  void choose(const ChoiceProblem& problem, const Tensor& chosen) const override {
    with_float_type(problem.scores.q.dtype(), [&]<class T>(T) { choose_as<T>(problem, chosen); });
  }
};

}  // namespace

const SelectionKernels& selection_kernels() {
  static const Selection kernels;
  return kernels;
}

}  // namespace blksprs::cpu
