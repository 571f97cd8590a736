// Attention and its gradients over small scattered tiles, on mma.sync. The maths is that of
// ampere/forward.cuh and backward.cuh. Backward takes two passes, one for dQ and one for dK and dV,
// because atomic additions of tiles this small would cost more than two products repeated.
//
// Tiling: see sweep.cuh. A warp keeps its own 16 rows of each matrix in registers.
#pragma once

#include "cuda/attention/gradients/query_rows.cuh"
#include "cuda/attention/hopper/sweep.cuh"

namespace blksprs::cuda {

template <class T, int kSize, class Score>
class OutputPass {
 public:
  static constexpr PlanRows kRows = PlanRows::queries;
  static constexpr bool kMaySpoil = true;
  using Arguments = AttentionArguments<T>;
  struct Sums {
    __device__ void add(const Sums& other) { softmax.merge(out, other.softmax, other.out); }

    SoftmaxFor<Score, kSide> softmax;
    Accumulator<kSide, kSize> out;
  } sums;

  __device__ OutputPass(const Arguments& args, const Score& score, uint32_t head, int query)
      : sums{SoftmaxFor<Score, kSide>(unit_of(score)), {}},
        q_(read_fragments<kSize>(args.in.q[head].from(query))) {}

  template <class Pairs, class Visit>
  __device__ void visit(const Pairs& pairs, const Visit& tile) {
    Scores p = tile.products(q_);
    pairs.to_scores(p);
    RegisterTile<T, kSide, kSide> weights(Unset{});
    if constexpr (!Score::kTraits.softmax) {
      weights = RegisterTile<T, kSide, kSide>(p);
    } else if (!is_settled_ || !sums.softmax.try_to_absorb(weights, p, pairs.kept())) {
      sums.softmax.absorb(p).apply(sums.out);
      weights = RegisterTile<T, kSide, kSide>(p);
      is_settled_ = sums.softmax.has_shifts();
    }
    multiply<kSide>(sums.out, weights, tile.other_transposed());
  }

  __device__ void finish(const Arguments& args, const Score& score, uint32_t head, int query) {
    sums.softmax.finish(args, head, query, kept_scale_of(score)).apply(sums.out);
    write_fragments(args.out[head].from(query), sums.out);
  }

 private:
  RegisterTile<T, kSide, kSize> q_;
  bool is_settled_ = false;
};

template <class T, int kSize, class Score>
class QueryGradientPass {
 public:
  static constexpr PlanRows kRows = PlanRows::queries;
  static constexpr bool kMaySpoil = false;
  using Arguments = SweptQueryGradients<T>;
  using Sums = Accumulator<kSide, kSize>;
  Sums sums;

  __device__ QueryGradientPass(const Arguments& args, const Score&, uint32_t head, int query)
      : q_(read_fragments<kSize>(args.q[head].from(query))),
        dout_(read_fragments<kSize>(args.dout[head].from(query))),
        vectors_(RowVectors<>::written<kSize>(args.vectors, head, query, dout_,
                                              GlobalView<T>{args.out[head].from(query)})) {}

  template <class Pairs, class Visit>
  __device__ void visit(const Pairs& pairs, const Visit& tile) {
    Scores ds;
    multiply<kSize>(ds, dout_, tile.other());
    Scores p = tile.products(q_);
    pairs.weigh(p, vectors_);
    pairs.pass_back(ds, p, vectors_);
    multiply<kSide>(sums, RegisterTile<T, kSide, kSide>(ds), tile.scored_transposed());
  }

  __device__ void finish(const Arguments& args, const Score& score, uint32_t head, int query) {
    sums *= score.scale.as();
    args.vectors.check(sums);
    write_fragments(args.dq[head].from(query), sums);
  }

 private:
  RegisterTile<T, kSide, kSize> q_;
  RegisterTile<T, kSide, kSize> dout_;
  RowVectors<> vectors_;
};

template <class T, int kSize, class Score>
class KeyGradientPass {
 public:
  static constexpr PlanRows kRows = PlanRows::keys;
  static constexpr bool kMaySpoil = false;
  using Arguments = SweptKeyGradients<T>;
  struct Sums {
    __device__ void add(const Sums& other) {
      dk.add(other.dk);
      dv.add(other.dv);
    }

    Accumulator<kSide, kSize> dk;
    Accumulator<kSide, kSize> dv;
  } sums;

  __device__ KeyGradientPass(const Arguments& args, const Score&, uint32_t head, int key)
      : k_(read_fragments<kSize>(args.k[head / args.group].from(key))),
        v_(read_fragments<kSize>(args.v[head / args.group].from(key))) {}

  template <class Pairs, class Visit>
  __device__ void visit(const Pairs& pairs, const Visit& tile) {
    Scores p = tile.products(k_);
    const auto weighed = pairs.weigh(p, tile.vectors());
    Scores ds;
    multiply<kSize>(ds, v_, tile.other());
    pairs.pass_back(ds, p, tile.vectors());
    multiply<kSide>(sums.dv, pairs.weights(p, weighed), tile.other_transposed());
    multiply<kSide>(sums.dk, RegisterTile<T, kSide, kSide>(ds), tile.scored_transposed());
  }

  __device__ void finish(const Arguments& args, const Score& score, uint32_t head, int key) {
    sums.dk *= score.scale.as();
    args.vectors.check(sums.dk, sums.dv);
    args.dk.write({head}, key, sums.dk);
    args.dv.write({head}, key, sums.dv);
  }

 private:
  RegisterTile<T, kSide, kSize> k_;
  RegisterTile<T, kSide, kSize> v_;
};

}  // namespace blksprs::cuda
