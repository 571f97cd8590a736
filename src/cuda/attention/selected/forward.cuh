// O = exp(S - m) V and Σ exp(S - m) for some shift m, over the pairs of one task. merges.cuh joins
// those shares.
//
// Tiling: a block takes a task of tasks.cuh, and each warp 16 of a step's rows. By keys each step
// leaves a share for each of its rows. By queries the softmax runs on through all steps.
#pragma once

#include "cuda/attention/scores/softmax.cuh"
#include "cuda/attention/selected/steps.cuh"

namespace blksprs::cuda {

template <class T, int kSize, int kValueSize, int kRows, int kKeys, bool kByKeys, bool kOnWgmma,
          class Score>
using Config = Tiling<
    T,
    SelectedTiling{
        sizeof(T), {kSize, kValueSize}, {kRows, kKeys}, kByKeys, false, Score::kTraits.is_plain()},
    kOnWgmma, Score>;

/// A step's queries as the left side of a product.
template <class C, class Tile>
__device__ auto rows_of(const Tile& tile) {
  if constexpr (C::kHoldsRows) {
    const RegisterTile<typename C::T, 16, C::kSize> rows(tile.view(16 * warp_index()));
    __syncwarp();  // before any lane asks for the next
    return rows;
  } else {
    return C::Products::rows_of(tile);
  }
}

template <class C>
__global__ void __launch_bounds__(kFootprint<C>.threads, kFootprint<C>.blocks)
    attention_forward_selected(const __grid_constant__ AttentionInputs<typename C::T> in,
                               const __grid_constant__ Round<typename C::T> round,
                               const __grid_constant__ typename C::Score score) {
  using Products = typename C::Products;
  using Scores = typename C::Scores;
  constexpr bool kSoftmax = C::Score::kTraits.softmax;
  await_last_kernel();
  const typename C::Task task(round);
  if (!task.exists()) return;
  const int first_col = first_summed_col<C::kValueCols, C::kTiling.head.value_size>();

  const float unit = C::kIsPlain ? unit_of(score) : kLog2E;
  Accumulator<16, C::kValueCols> out;
  SoftmaxFor<typename C::Score, 16, !C::kIsPlain> softmax(unit);
  const auto leave_shares = [&](int own_share) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int share = Step<C>::of_row(r, own_share);
      if constexpr (kSoftmax) {
        float2 state = softmax.state_of(r);
        // The sums could overflow f16, so there they become means.
        if (std::is_same_v<typename C::T, f16> && state.y != 0) {
          for (float& sum : out.values[r]) sum *= fast_reciprocal(state.y);
          state = {state.x + __log2f(state.y), 1};
        }
        if (share >= 0 && out.first_col() == 0 && blockIdx.y == 0) round.softmaxes[share] = state;
      }
      write_share(round.of_queries, share, first_col, round.of_queries.width, out, r);
    }
  };

  for_each_step<C>(
      task, in, first_col,
      [&](const StepTiles<C>& tiles, Step<C>& step) {
        gather_queries<C::kSize>(tiles.q, in.q, step.own_row);
      },
      [&](int, const StepTiles<C>& tiles, const Step<C>& step, auto fetch_later) {
        Scores weights(Unset{});
        const auto rows = rows_of<C>(tiles.q);
        Products::template start<C::kSize, false>(weights, rows, tiles.k.view());
        fetch_later();
        Products::await(weights);

        uint64_t dropped = 0;
        if constexpr (C::kIsPlain) {
          step.hide(weights);
        } else {
          Scores scores(Unset{});
          step.for_each(score, Scores(weights), [&](auto pair, const auto& own) {
            scores.values[pair.r][pair.c] = pair.is_visible ? float{own.value}
                                            : kSoftmax      ? -INFINITY
                                                            : 0;
            dropped |= uint64_t{!pair.is_kept} << (pair.r * Scores::kLaneCols + pair.c);
          });
          weights = scores;
        }
        if constexpr (C::kByKeys) softmax = decltype(softmax)(unit);
        softmax.absorb(weights).apply(out);
        weights.for_each([&](float& x, int r, int c) {
          if ((dropped >> (r * Scores::kLaneCols + c) & 1) != 0) x = 0;
        });

        const typename C::Factors factors(weights);
        Products::template start<C::kKeys, !C::kByKeys>(out, factors, tiles.v.transposed());
        Products::await(out);
        if constexpr (C::kByKeys) leave_shares(step.own_row.share);
      });
  if constexpr (!C::kByKeys) leave_shares(task.row(0, {}).share);
}

}  // namespace blksprs::cuda
