// Attention's gradients on tensor cores, in one pass over the transposed plan. With L the forward
// pass's log-sum-exp, δ = rowsum(dO ∘ O) - dL and D the dropout factors, each tile computes
//   Pᵀ = exp(scale K Qᵀ - L)       dSᵀ = Pᵀ ∘ ((V dOᵀ) ∘ Dᵀ - δ)
//   dV += (P ∘ D)ᵀ dO              dK += scale dSᵀ Q              dQ += scale dS K
// The options of score_rules.cuh add to the exponent, and a cap scales dS by its slope.
//
// Tiling: a block owns 16 to 128 keys of one head, and each warp 16 of those, whose dK and dV stay
// in its registers. Q, dO, L and δ have two stages in shared memory. dSᵀ passes through shared
// memory, so that the warps can share out dQ, which they add to f32 sums in global memory. Heads
// wider than 128 take two blocks, each for half of the gradients' columns.
#include "cuda/attention/ampere/warp_tiling.cuh"
#include "cuda/attention/query_sums.cuh"

namespace blksprs::cuda::ampere {
namespace {

using namespace tile;

/// The most columns of the gradients that a block holds.
constexpr int kWidestPart = 128;

template <class T, class Tiles>
struct Arguments {
  AttentionInputs<T> in;
  typename Tiles::Rule rule;
  Schedule schedule;
  QuerySums::View work;
  MatrixStack<T> dout;
  MatrixStack<T> dk;
  MatrixStack<T> dv;
};

template <class T, int kSize, class Tiles>
struct SharedMemory {
  using KeyTile = SharedTile<T, Tiles::kRows, kSize>;
  using QueryTile = SharedTile<T, Tiles::kCols, kSize>;
  using ScoreTile = SharedTile<T, Tiles::kRows, Tiles::kCols>;
  static constexpr int kScoresAt = 2 * KeyTile::kBytes + 4 * QueryTile::kBytes;
  static constexpr int kVectorsAt = kScoresAt + ScoreTile::kBytes;
  static constexpr int kVectorBytes = Tiles::kCols * sizeof(float);
  static constexpr int kBytes = kVectorsAt + 4 * kVectorBytes;

  __device__ static KeyTile k() { return KeyTile(shared_memory()); }
  __device__ static KeyTile v() { return KeyTile(shared_memory() + KeyTile::kBytes); }
  __device__ static QueryTile q(int stage) { return query_tile(2 * stage); }
  __device__ static QueryTile dout(int stage) { return query_tile(2 * stage + 1); }
  __device__ static ScoreTile ds() { return ScoreTile(shared_memory() + kScoresAt); }
  __device__ static uint32_t shifts(int stage) {
    return shared_memory() + kVectorsAt + 2 * stage * kVectorBytes;
  }
  __device__ static uint32_t deltas(int stage) { return shifts(stage) + kVectorBytes; }
  __device__ static QueryTile query_tile(int n) {
    return QueryTile(shared_memory() + 2 * KeyTile::kBytes + n * QueryTile::kBytes);
  }
};

/// Adds dS K to the sums of the tile's queries. The warps share it out.
template <class T, int kSize, class Tiles>
__device__ void add_query_gradient(const QuerySums::View& work, uint32_t head, int first_query,
                                   int first_col) {
  using Shared = SharedMemory<T, kSize, Tiles>;
  constexpr int kRows = std::min(Tiles::kCols, 32);
  constexpr int kRowGroups = Tiles::kCols / kRows;
  constexpr int kCols = std::min(kSize, kWidestPart) / (Tiles::kWarps / kRowGroups);
  const int row = warp_index() % kRowGroups * kRows;
  const int col = first_col + warp_index() / kRowGroups * kCols;
  Accumulator<kRows, kCols> dq;
  multiply<Tiles::kRows>(dq, Shared::ds().transposed(0, row), Shared::k().transposed(0, col));
  float4* sums = work.sums_at(kSize, head, first_query + row, col);
  QuerySums::for_each_four<kSize>(dq, sums, atomic_add);
}

template <class T, int kSize, class Tiles>
__global__ void __launch_bounds__(Tiles::kThreads)
    differentiate(const __grid_constant__ Arguments<T, Tiles> args) {
  using Shared = SharedMemory<T, kSize, Tiles>;
  constexpr int kQueries = Tiles::kCols;
  constexpr int kPart = std::min(kSize, kWidestPart);
  const AttentionInputs<T>& in = args.in;
  const Task task = args.schedule.task(blockIdx.x);
  const int first_key = task.row * Tiles::kRows;
  const int first_col = kPart < kSize ? blockIdx.y * kPart : 0;
  const int warp_row = warp_index() * 16;

  const GlobalMatrix<T> q = in.q[task.head];
  const GlobalMatrix<T> dout = args.dout[task.head];
  const auto fetch = [&](int step, PlannedTile tile) {
    if (step >= task.tile_count) return;
    const int first = tile.col * kQueries;
    Shared::q(step % 2).template load_async<Tiles::kThreads>(q.from(first));
    Shared::dout(step % 2).template load_async<Tiles::kThreads>(dout.from(first));
    if (threadIdx.x >= kQueries / 4) return;
    const int64_t index = args.work.index(task.head, first + 4 * threadIdx.x);
    copy_async(Shared::shifts(step % 2) + 16 * threadIdx.x, args.work.shifts + index, true);
    copy_async(Shared::deltas(step % 2) + 16 * threadIdx.x, args.work.deltas + index, true);
  };
  Shared::k().template load_async<Tiles::kThreads>(in.keys_of(task.head).from(first_key));
  Shared::v().template load_async<Tiles::kThreads>(in.values_of(task.head).from(first_key));
  PlannedTile current = task.tile(0);
  PlannedTile next = task.tile(1);
  fetch(0, current);
  await_copies();

  // K and V stay in registers where they can be spared.
  using Keys = std::conditional_t<kSize == 64 && Tiles::kRows == 128, RegisterTile<T, 16, kSize>,
                                  decltype(Shared::k().view())>;
  const Keys k(Shared::k().view(warp_row));
  const Keys v(Shared::v().view(warp_row));
  Accumulator<16, kPart> dk;
  Accumulator<16, kPart> dv;

  for (int step = 0; step < task.tile_count; ++step) {
    const int stage = step % 2;
    fetch(step + 1, next);
    const PlannedTile after_next = task.tile(step + 2);

    Accumulator<16, kQueries> p;
    multiply<kSize>(p, k, Shared::q(stage).view());
    const TilePlace place{task.head, first_key + warp_row, current.col * kQueries,
                          next.col * kQueries};
    const auto slopes = args.rule.template adjust<PlanRows::keys>(p, place);
    hide<Tiles::kShape>(p, args.schedule, current, warp_row);
    args.rule.to_weights(p, Shared::shifts(stage));

    Accumulator<16, kQueries> ds;
    multiply<kSize>(ds, v, Shared::dout(stage).view());
    args.rule.to_product_gradients(ds, p, slopes, Shared::deltas(stage), place);

    const RegisterTile<T, 16, kQueries> rounded_ds(ds);
    Shared::ds().store(warp_row, rounded_ds);
    multiply<kQueries>(dv, RegisterTile<T, 16, kQueries>(p),
                       Shared::dout(stage).transposed(0, first_col));
    multiply<kQueries>(dk, rounded_ds, Shared::q(stage).transposed(0, first_col));
    __syncthreads();  // all of dSᵀ is there
    add_query_gradient<T, kSize, Tiles>(args.work, task.head, current.col * kQueries, first_col);

    current = next;
    next = after_next;
    await_copies();  // the next stage has arrived, and every warp is done with this one and dSᵀ
  }

  dk *= args.rule.scale();
  Shared::k().write_through(warp_row, dk, args.dk[task.head].from(first_key, first_col));
  Shared::v().write_through(warp_row, dv, args.dv[task.head].from(first_key, first_col));
}

template <class T, int kSize, class Tiles>
void run(const Context& context, const AttentionProblem& problem, const AttentionOutputs& results,
         const AttentionOutputs& incoming, const AttentionGradients& gradients) {
  const QuerySums sums(context, results, incoming, kSize);
  Arguments<T, Tiles> args{{context, problem},
                           {context, problem},
                           {context, problem, PlanRows::keys, Tiles::kShape, Tiles::kResident},
                           sums.view(),
                           {context, incoming.out},
                           {context, gradients.dk},
                           {context, gradients.dv}};
  args.schedule.in_ordered_parts([&] {
    launch(context, differentiate<T, kSize, Tiles>,
           {args.schedule.task_count(), Tiles::kThreads, SharedMemory<T, kSize, Tiles>::kBytes,
            ceil_div(kSize, kWidestPart)},
           args);
  });
  sums.finish(static_cast<float>(problem.scale), gradients.dq);
}

template <class T, int kSize, class Tiles>
TiledKernel<Backward> kernel(double teraflops) {
  return {.run = run<T, kSize, Tiles>,
          .tile = Tiles::kShape,
          .shared_bytes = SharedMemory<T, kSize, Tiles>::kBytes,
          .teraflops = teraflops,
          .adds_to_dq = true};
}

}  // namespace

void list_kernels(const AttentionProblem& problem, Kernels<Backward>& list) {
  with_head_type(problem, [&]<class T, int kSize>() {
    if (!problem.is_plain()) {
      list.push_back(kernel<T, kSize, Tiling<64, 64, 4, GeneralRule<T>>>(190));
      list.push_back(kernel<T, kSize, Tiling<16, 16, 1, GeneralRule<T>>>(75));
      return;
    }
    if constexpr (kSize <= 128) list.push_back(kernel<T, kSize, Tiling<128, 64, 8>>(290));
    list.push_back(kernel<T, kSize, Tiling<64, 64, 4>>(270));
    list.push_back(kernel<T, kSize, Tiling<32, 32, 2>>(180));
    list.push_back(kernel<T, kSize, Tiling<16, 16, 1>>(105));
  });
}

}  // namespace blksprs::cuda::ampere
