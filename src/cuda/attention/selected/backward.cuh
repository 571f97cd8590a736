// Attention's gradients over the pairs of one task, by the maths of exact_rows.cuh:
//   S = Q Kᵀ     dP = dO Vᵀ     dQ += dS K     dK += dSᵀ Q     dV += (P ∘ D)ᵀ dO
//
// Tiling: a block takes a task of tasks.cuh, whose tiles are square. Each warp has 16 rows of S, dP
// and dQ, and 16 keys of dK and dV, for which P and dS pass through shared memory. The gradients of
// the side that stays are summed in registers, and each step leaves shares for the other side.
// The merges apply the scale, and that of dropout.
#pragma once

#include "cuda/attention/gradients/quick_notes.cuh"
#include "cuda/attention/scores/query_shares.cuh"
#include "cuda/attention/scores/running_total.cuh"
#include "cuda/attention/selected/steps.cuh"

namespace blksprs::cuda {

template <class T, int kSize, int kValueSize, int kRows, int kKeys, bool kByKeys, bool kOnWgmma,
          class Score>
using Config = Tiling<
    T,
    SelectedTiling{
        sizeof(T), {kSize, kValueSize}, {kRows, kKeys}, kByKeys, true, Score::kTraits.is_plain()},
    kOnWgmma, Score>;

/// Turns products into P ∘ D, and dP into the gradient of the scaled products. D is 0 or 1 here.
template <class C, class Learned>
__device__ void pass_back(typename C::Scores& products, typename C::Scores& dp, const Step<C>& step,
                          const typename C::Score& score, Learned& learned) {
  using Scores = typename C::Scores;
  constexpr bool kSoftmax = C::Score::kTraits.softmax;
  QueryNote<float> notes[2];
  for (int r = 0; r < 2; ++r)
    notes[r] = {step.of_row(r, step.shift), 0, step.of_row(r, step.delta)};
  if constexpr (C::kIsPlain) {
    step.hide(products);
    products.for_each([&](float& x, int r, int c) {
      x = fast_exp2(fmaf(x, unit_of(score), -kLog2E * notes[r].shift));
      dp.values[r][c] = x * (dp.values[r][c] - notes[r].delta);
    });
  } else {
    Scores weights = products;
    Scores slopes = dp;
    step.for_each(score, weights, [&](auto pair, const auto& scored) {
      const auto [r, c, row, key, is_visible, is_kept] = pair;
      const QueryNote<float> note = r == 0 ? notes[0] : notes[1];
      const float p = kSoftmax ? exp_of(float{scored.value} - note.shift) : float{scored.value};
      const float kept_dp = is_kept ? slopes.values[r][c] * kept_scale_of(score) : 0;
      const float ds = kSoftmax ? p * (kept_dp - note.delta) : kept_dp;
      weights.values[r][c] = is_visible && is_kept ? p : 0;
      slopes.values[r][c] = is_visible ? ds * scored.slope : 0;
      if (is_visible && blockIdx.y == 0 && !is_left(note))
        learned.add(score, scored, ds, row.head, row.query, key);
    });
    products = weights;
    dp = slopes;
  }
}

template <class C>
__global__ void __launch_bounds__(kFootprint<C>.threads, kFootprint<C>.blocks)
    attention_backward_selected(const __grid_constant__ GradientRedo<typename C::T> pass,
                                const __grid_constant__ Round<typename C::T> round,
                                const __grid_constant__ typename C::Score score) {
  using Products = typename C::Products;
  using Scores = typename C::Scores;
  using Pairs = typename C::template Tile<C::kRows, C::kKeys>;
  static_assert(C::kRows == C::kKeys);
  constexpr bool kByKeys = C::kByKeys;
  constexpr int kScored = C::kTiling.summed(C::kSize);
  constexpr int kValued = C::kTiling.summed(C::kValueCols);
  await_last_kernel();
  const typename C::Task task(round);
  if (!task.exists()) return;
  const int scored_col = first_summed_col<kScored, C::kSize>();
  const int valued_col = first_summed_col<kValued, C::kValueCols>();
  const Pairs shared_p(shared_memory() + StepTiles<C>::kBytes);
  const Pairs shared_ds(shared_memory() + StepTiles<C>::kBytes + Pairs::kBytes);

  Accumulator<16, kScored> dq;
  Accumulator<16, kScored> dk;
  Accumulator<16, kValued> dv;
  QueryShares<float, typename C::Targets> learned;
  const int width = round.of_queries.width;
  const auto leave_dq = [&](int own_share) {
#pragma unroll
    for (int r = 0; r < 2; ++r)
      write_share(round.of_queries, Step<C>::of_row(r, own_share), scored_col, width, dq, r);
  };
  const auto leave_keys = [&](int index, const auto& sums, int first, int end) {
#pragma unroll
    for (int r = 0; r < 2; ++r)
      write_share(round.of_keys, task.key_share(index, 16 * warp_index() + sums.row(r)), first, end,
                  sums, r);
  };
  const auto leave_dk = [&](int index) { leave_keys(index, dk, scored_col, width); };
  const auto leave_dv = [&](int index) {
    leave_keys(index, dv, width + valued_col, round.of_keys.width);
  };

  for_each_step<C>(
      task, pass.args.in, 0,
      [&](const StepTiles<C>& tiles, Step<C>& step) {
        const Row row = step.own_row;
        gather_queries<C::kSize>(tiles.q, pass.args.in.q, row);
        gather_queries<C::kValueCols>(tiles.dout, pass.grads.dout, row);
        const QueryNote<float>& note = pass.grads.notes[pass.args.index(row.head, row.query)];
        step.shift = row.exists() ? note.shift : INFINITY;
        step.delta = row.exists() ? note.delta : 0;
      },
      [&](int index, const StepTiles<C>& tiles, const Step<C>& step, auto fetch_later) {
        Scores products(Unset{});
        Scores dp(Unset{});
        Products::template start<C::kSize, false>(products, Products::rows_of(tiles.q),
                                                  tiles.k.view());
        Products::template start<C::kValueCols, false>(dp, Products::rows_of(tiles.dout),
                                                       tiles.v.view());
        fetch_later();
        Products::await(products, dp);

        pass_back(products, dp, step, score, learned);
        const typename C::Factors ds(dp);
        Products::store(shared_p, typename C::Factors(products));
        Products::store(shared_ds, ds);

        Products::template start<C::kKeys, !kByKeys>(dq, ds, tiles.k.transposed(0, scored_col));
        Products::meet();
        Products::template start<C::kRows, kByKeys>(dv, Products::columns_of(shared_p),
                                                    tiles.dout.transposed(0, valued_col));
        Products::template start<C::kRows, kByKeys>(dk, Products::columns_of(shared_ds),
                                                    tiles.q.transposed(0, scored_col));
        if constexpr (kByKeys) {
          Products::template await<2>(dq);
          leave_dq(step.own_row.share);
          Products::await(dv, dk);
        } else {
          Products::template await<1>(dq, dv);
          leave_dv(index);
          Products::await(dk);
          leave_dk(index);
        }
      });

  learned.end(score);
  if constexpr (kByKeys) {
    leave_dk(0);
    leave_dv(0);
  } else {
    leave_dq(task.row(0, {}).share);
  }
}

}  // namespace blksprs::cuda
