// Attention and its gradients over small scattered tiles, on mma.sync. The maths is that of
// forward.cu and backward.cu. Backward takes two passes, one for dQ and one for dK and dV, because
// atomic additions of tiles this small would cost more than two products repeated.
//
// Tiling: see hopper_sweep.cuh. A warp keeps its own 16 rows of each matrix in registers.
#include "cuda/attention/hopper/sweep.cuh"
#include "cuda/attention/query_rows.cuh"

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
    VectorMemory::View vectors;
    float scale;
  };
  using Sums = Accumulator<kSide, kSize>;
  Sums sums;

  __device__ QueryGradientPass(const Arguments& args, uint32_t head, int query)
      : rows_(args.vectors, head, query, read_fragments<kSize>(args.q[head].from(query)),
              read_fragments<kSize>(args.dout[head].from(query)),
              read_fragments<kSize>(args.out[head].from(query))) {}

  template <class Visit>
  __device__ void visit(const Arguments& args, const Visit& tile) {
    Scores ds;
    multiply<kSize>(ds, rows_.dout, tile.other());
    Scores p = tile.scores(rows_.q);
    rows_.to_weights(p, args.scale * kLog2E);
    rows_.to_score_gradients(ds, p);
    multiply<kSide>(sums, RegisterTile<T, kSide, kSide>(ds), tile.scored_transposed());
  }

  __device__ void finish(const Arguments& args, uint32_t head, int query) {
    sums *= args.scale;
    write_fragments(args.dq[head].from(query), sums);
  }

 private:
  QueryRows<T, kSize> rows_;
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
  const VectorMemory vectors(context, results, incoming, ByKeys::kRows);
  const auto scale = static_cast<float>(problem.scale);
  run<ByQueries>(context, problem, problem.k, problem.v,
                 {{context, problem.q},
                  {context, dout},
                  {context, results.out},
                  {context, gradients.dq},
                  vectors.view(),
                  scale});
  run<ByKeys>(context, problem, problem.q, dout,
              {{context, problem.k},
               {context, problem.v},
               {context, gradients.dk},
               {context, gradients.dv},
               vectors.view(),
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
