#include "cuda/attention/selected/tiling.hpp"

#include <bit>

#include "core/tensor/tensor_impl.hpp"
#include "core/tensor/type_rules.hpp"

namespace blksprs::cuda::selected {
namespace {

/// In `count` about equal pieces of at most `most`: the size of one.
int64_t even_piece(int64_t count, int64_t most) {
  return ceil_div(count, ceil_div(count, std::max<int64_t>(most, 1)));
}

int64_t largest_divisor(int64_t number, int64_t most) {
  while (number % most != 0) --most;
  return most;
}

/// Both ways are bound by what they move. This counts the rows for one entry, and those that come
/// from L2 about half.
double traffic(const SelectedTiling& tiling, int64_t heads, int64_t block_size,
               double uses_of_block) {
  const auto size = static_cast<double>(block_size);
  if (!tiling.by_keys) {
    const int64_t packs = heads / largest_divisor(heads, tiling.tile.rows);
    return static_cast<double>(packs) * size * (tiling.is_backward ? 5 : 1.1);
  }
  const auto rows = static_cast<double>(heads * ceil_div(block_size, tiling.tile.cols));
  return tiling.is_backward ? 4 * rows + 6 * size / uses_of_block
                            : 3 * rows + 2 * size / uses_of_block;
}

SelectedTiling best_tiling(const Context& context, const ScoredProblem& problem,
                           Direction direction, int64_t heads, int64_t count, int64_t block_size) {
  const double uses = std::max(static_cast<double>(problem.q.size(2) * count) /
                                   static_cast<double>(ceil_div(problem.k.size(2), block_size)),
                               1.0);
  std::vector<SelectedTiling> all;
  for (const bool by_keys : {false, true}) {
    if (const auto tiling = tiling_for(AttentionKind::of(problem), direction, by_keys, heads,
                                       block_size, context.capability()))
      all.push_back(*tiling);
  }
  return std::ranges::min(
      all, {}, [&](const SelectedTiling& own) { return traffic(own, heads, block_size, uses); });
}

}  // namespace

std::optional<SelectedTiling> tiling_for(const AttentionKind& kind, Direction direction,
                                         bool by_keys, int64_t heads, int64_t block_size,
                                         int capability) {
  if (kind.dtype == DType::f64) return {};
  const int smallest = is_half(kind.dtype) ? 16 : 32;
  const int largest = is_half(kind.dtype) ? 64 : 32;
  const auto padded = [](int size) { return static_cast<int>(round_up(size, 64)); };
  const int wanted =
      by_keys ? largest
              : static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(heads, largest)));
  SelectedTiling tiling{element_size(kind.dtype),
                        {padded(kind.head.size), padded(kind.head.value_size)},
                        {},
                        by_keys,
                        direction == Direction::backward,
                        kind.score.traits.is_plain()};
  const bool has_long_tiles = by_keys && !tiling.is_backward && is_half(kind.dtype) &&
                              block_size > largest && tiling.head.larger() <= 128;
  // Long tiles of keys leave room for few blocks, so there two warpgroups share them.
  const int most_rows = has_long_tiles && tiling.holds_rows() ? 2 * largest : wanted;
  for (int rows = std::max(most_rows, smallest); rows >= smallest; rows /= 2) {
    for (int cols = has_long_tiles ? 2 * std::min(rows, largest) : rows;
         cols >= (tiling.is_backward ? rows : smallest); cols /= 2) {
      tiling.tile = {rows, cols};
      if (tiling.footprint(limits_of(capability)).blocks > 0) return tiling;
    }
  }
  return {};
}

Cuts::Cuts(const Context& context, const ScoredProblem& problem, Direction direction, int64_t heads,
           int64_t count, int64_t block_size)
    : tiling(best_tiling(context, problem, direction, heads, count, block_size)),
      pack_heads(tiling.by_keys ? heads : largest_divisor(heads, tiling.tile.rows)) {
  const auto width_of = [](const Tensor& x) {
    return static_cast<uint32_t>(round_up(x.size(3), Shares<>::kGrain));
  };
  query_width = width_of(tiling.is_backward ? problem.q : problem.v);
  key_width = tiling.is_backward ? query_width + width_of(problem.v) : 0;
  const int64_t queries = problem.q.size(2);
  const int64_t packs = problem.all_heads() / pack_heads;
  const int64_t blocks = ceil_div(problem.k.size(2), block_size);
  const int64_t share_bytes = pack_heads * query_width * tiling.element_bytes;
  const int64_t block_bytes = block_size * key_width * tiling.element_bytes;
  // Enough that a round's launches, and its last few tasks, hardly count.
  const int64_t room = std::clamp<int64_t>(2 * bytes_of(problem.q), 128 << 20, 1 << 30);
  const int64_t wanted_tasks = int64_t{4} *
                               tiling.footprint(limits_of(context.capability())).blocks *
                               context.multiprocessors();

  int64_t unit_bytes = 0;
  if (tiling.by_keys) {
    // Each row is fetched for all its blocks, so a unit should stay in L2. But each block should
    // get enough rows to pay for its own keys.
    const int64_t local_bytes = (tiling.is_backward ? 8 : 4) << 20;
    const int64_t fewest_rows = std::max(4 * tiling.tile.rows, 256);
    const int64_t most_rows = 4 * fewest_rows;
    parts = ceil_div(block_size, tiling.tile.cols);
    const int64_t query_bytes = count * parts * share_bytes;
    const int64_t local =
        std::max(local_bytes / share_bytes, fewest_rows * blocks / (count * pack_heads));
    stretch = even_piece(queries, std::min(local, room / query_bytes));
    const int64_t all_rows = problem.all_heads() * queries * count * parts;
    task_rows = std::min(round_up(ceil_div(all_rows, wanted_tasks), tiling.tile.rows), most_rows);
    tasks_per_unit = std::min(blocks, stretch * count) + stretch * count * pack_heads / task_rows;
    unit_bytes = stretch * query_bytes + tasks_per_unit * block_bytes;
  } else {
    constexpr int64_t kMostSplits = 32;
    const int64_t together =
        std::clamp<int64_t>(room / (share_bytes + count * block_bytes), 1, packs * queries);
    const int64_t steps = ceil_div(count * block_size, tiling.tile.cols);
    parts = std::clamp<int64_t>(std::min(wanted_tasks / together, steps / 2), 1, kMostSplits);
    const int64_t query_bytes = parts * share_bytes + count * block_bytes;
    stretch = even_piece(queries, room / query_bytes);
    unit_bytes = stretch * query_bytes;
  }
  stretches = ceil_div(queries, stretch);
  units_per_head = problem.group() / pack_heads * stretches;
  const int64_t fitting = room / unit_bytes;
  units_per_round = fitting < units_per_head ? even_piece(units_per_head, fitting)
                                             : even_piece(problem.all_heads() / problem.group(),
                                                          fitting / units_per_head) *
                                                   units_per_head;
}

}  // namespace blksprs::cuda::selected
