// Attention and its gradients over small scattered tiles, on mma.sync. The maths is that of
// forward.cu and backward.cu. Backward takes two passes, one for dQ and one for dK and dV, because
// atomic additions of tiles this small would cost more than two products repeated.
//
// Tiling: see hopper_sweep.cuh. A warp keeps its own 16 rows of each matrix in registers.
#include "cuda/attention/hopper_sweep.cuh"

namespace blksprs::cuda::hopper {
namespace {

using namespace sweep;

template <class T, int kSize>
class OutputPass {
 public:
  static constexpr PlanRows kRows = PlanRows::queries;
  struct Arguments {
    MatrixStack<T> q;
    MatrixStack<T> out;
    float* log_sum_exp;
    float scale;
  };
  struct Sums {
    __device__ void add(const Sums& other) { softmax.merge(out, other.softmax, other.out); }

    OnlineSoftmax<kSide> softmax;
    Accumulator<kSide, kSize> out;
  } sums;

  __device__ OutputPass(const Arguments& args, uint32_t head, int query)
      : sums{OnlineSoftmax<kSide>(args.scale * kLog2E), {}},
        q_(read_fragments<kSize>(args.q[head].from(query))) {}

  template <class Visit>
  __device__ void visit(const Arguments&, const Visit& tile) {
    Scores p = tile.scores(q_);
    sums.softmax.absorb(p).apply(sums.out);
    multiply<kSide>(sums.out, RegisterTile<T, kSide, kSide>(p), tile.other_transposed());
  }

  __device__ void finish(const Arguments& args, uint32_t head, int query) {
    const int queries = args.q.rows();
    sums.softmax.finish(args.log_sum_exp + int64_t{head} * queries + query, queries - query)
        .apply(sums.out);
    write_fragments(args.out[head].from(query), sums.out);
  }

 private:
  RegisterTile<T, kSide, kSize> q_;
};

template <class T, int kSize>
class QueryGradientPass {
 public:
  static constexpr PlanRows kRows = PlanRows::queries;
  struct Arguments {
    MatrixStack<T> q;
    MatrixStack<T> dout;
    MatrixStack<T> out;
    MatrixStack<T> dq;
    const float* log_sum_exp;
    const float* dlog_sum_exp;
    QueryVectors vectors;
    float scale;
  };
  using Sums = Accumulator<kSide, kSize>;
  Sums sums;

  __device__ QueryGradientPass(const Arguments& args, uint32_t head, int query)
      : q_(read_fragments<kSize>(args.q[head].from(query))),
        dout_(read_fragments<kSize>(args.dout[head].from(query))) {
    const auto out = read_fragments<kSize>(args.out[head].from(query));
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = query + Scores::row(r);
      const int64_t index = int64_t{head} * args.q.rows() + row;
      shifts_[r] = backward_shift(row < args.q.rows() ? args.log_sum_exp[index] : -INFINITY);
      deltas_[r] = reduce_lanes<4>(lane_dot(dout_, out, r), Plus());
      if (args.dlog_sum_exp != nullptr && row < args.q.rows())
        deltas_[r] -= args.dlog_sum_exp[index];
      if (Scores::first_col() != 0 || row >= args.vectors.queries) continue;
      args.vectors.shifts[args.vectors.index(head, row)] = shifts_[r];
      args.vectors.deltas[args.vectors.index(head, row)] = deltas_[r];
    }
  }

  template <class Visit>
  __device__ void visit(const Arguments& args, const Visit& tile) {
    Scores ds;
    multiply<kSize>(ds, dout_, tile.other());
    const Scores s = tile.scores(q_);
    ds.for_each([&](float& x, int r, int c) {
      x = (x - deltas_[r]) * fast_exp2(s.values[r][c] * (args.scale * kLog2E) - shifts_[r]);
    });
    multiply<kSide>(sums, RegisterTile<T, kSide, kSide>(ds), tile.scored_transposed());
  }

  __device__ void finish(const Arguments& args, uint32_t head, int query) {
    sums *= args.scale;
    write_fragments(args.dq[head].from(query), sums);
  }

 private:
  /// This lane's share of the dot product of its row r in both tiles.
  __device__ static float lane_dot(const RegisterTile<T, kSide, kSize>& a,
                                   const RegisterTile<T, kSide, kSize>& b, int r) {
    float sum = 0;
#pragma unroll
    for (int c = 0; c < kSize / 8; ++c) {
      const float2 of_a = unpack_pair<T>(a.pair(r, c));
      const float2 of_b = unpack_pair<T>(b.pair(r, c));
      sum += of_a.x * of_b.x + of_a.y * of_b.y;
    }
    return sum;
  }

  RegisterTile<T, kSide, kSize> q_;
  RegisterTile<T, kSide, kSize> dout_;
  float shifts_[2];
  float deltas_[2];
};

template <class T, int kSize>
class KeyGradientPass {
 public:
  static constexpr PlanRows kRows = PlanRows::keys;
  struct Arguments {
    MatrixStack<T> k;
    MatrixStack<T> v;
    MatrixStack<T> dk;
    MatrixStack<T> dv;
    QueryVectors vectors;
    float scale;
    uint32_t group;
  };
  struct Sums {
    __device__ void add(const Sums& other) {
      dk.add(other.dk);
      dv.add(other.dv);
    }

    Accumulator<kSide, kSize> dk;
    Accumulator<kSide, kSize> dv;
  } sums;

  __device__ KeyGradientPass(const Arguments& args, uint32_t head, int key)
      : k_(read_fragments<kSize>(args.k[head / args.group].from(key))),
        v_(read_fragments<kSize>(args.v[head / args.group].from(key))) {}

  template <class Visit>
  __device__ void visit(const Arguments& args, const Visit& tile) {
    Scores p = tile.scores(k_);
    to_weights(p, args.scale * kLog2E, tile.shifts());
    Scores ds;
    multiply<kSize>(ds, v_, tile.other());
    to_score_gradients(ds, p, tile.deltas());
    multiply<kSide>(sums.dv, RegisterTile<T, kSide, kSide>(p), tile.other_transposed());
    multiply<kSide>(sums.dk, RegisterTile<T, kSide, kSide>(ds), tile.scored_transposed());
  }

  __device__ void finish(const Arguments& args, uint32_t head, int key) {
    sums.dk *= args.scale;
    write_fragments(args.dk[head].from(key), sums.dk);
    write_fragments(args.dv[head].from(key), sums.dv);
  }

 private:
  RegisterTile<T, kSide, kSize> k_;
  RegisterTile<T, kSide, kSize> v_;
};

template <class C>
void forward(const Context& context, const AttentionProblem& problem,
             const AttentionOutputs& results) {
  run<C>(context, problem, problem.k, problem.v,
         {{context, problem.q},
          {context, results.out},
          context.use<float>(results.log_sum_exp),
          static_cast<float>(problem.scale)});
}

template <class ByQueries, class ByKeys>
void backward(const Context& context, const AttentionProblem& problem,
              const AttentionOutputs& results, const AttentionOutputs& incoming,
              const AttentionGradients& gradients) {
  const Tensor& dout = incoming.out;
  const int64_t queries = round_up(dout.size(2), ByKeys::kRows);
  const int64_t rows = dout.size(0) * dout.size(1) * queries;
  const Tensor memory = context.allocate({2, rows}, DType::f32);
  const QueryVectors vectors{static_cast<int>(queries), context.use<float>(memory),
                             context.use<float>(memory) + rows};
  const auto scale = static_cast<float>(problem.scale);
  run<ByQueries>(context, problem, problem.k, problem.v,
                 {{context, problem.q},
                  {context, dout},
                  {context, results.out},
                  {context, gradients.dq},
                  context.use<float>(results.log_sum_exp),
                  context.use_if_defined<float>(incoming.log_sum_exp),
                  vectors,
                  scale});
  run<ByKeys>(context, problem, problem.q, dout,
              {{context, problem.k},
               {context, problem.v},
               {context, gradients.dk},
               {context, gradients.dv},
               vectors,
               scale,
               static_cast<uint32_t>(problem.group())});
}

/// `sweeps` counts per 256 rows, by which a TileGuard names these kernels.
template <class Pass, class... Configs>
TiledKernel<Pass> kernel(Pass* run, double teraflops) {
  constexpr int kNamedRows = 256;
  return {run,       kTile,      std::max({sizeof(SharedMemory<Configs>)...}),
          teraflops, kNamedRows, ((double{kNamedRows} / (Configs::kWarps * kSide)) + ...)};
}

}  // namespace

// Each pass has as many warpgroups as its registers allow.

void list_sweeps(const AttentionProblem& problem, Kernels<Forward>& list) {
  if (!problem.is_plain()) return;
  with_head_type(problem, [&]<class T, int kSize>() {
    if constexpr (kSize <= 128) {
      using C = Config<OutputPass, T, kSize, kSize == 64 ? 6 : 3>;
      list.push_back(kernel<Forward, C>(forward<C>, 210));
    }
  });
}

void list_sweeps(const AttentionProblem& problem, Kernels<Backward>& list) {
  if (!problem.is_plain()) return;
  with_head_type(problem, [&]<class T, int kSize>() {
    if constexpr (kSize <= 128) {
      using ByQueries = Config<QueryGradientPass, T, kSize, kSize == 64 ? 4 : 2>;
      using ByKeys = Config<KeyGradientPass, T, kSize, kSize == 64 ? 3 : 2>;
      list.push_back(kernel<Backward, ByQueries, ByKeys>(backward<ByQueries, ByKeys>, 185));
    }
  });
}

}  // namespace blksprs::cuda::hopper
