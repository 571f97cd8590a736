// Attention's gradients on tensor cores, in one pass over the transposed plan. With L the forward
// pass's log-sum-exp, δ = rowsum(dO ∘ O) and D the dropout factors, each tile computes
//   Pᵀ = exp(scale K Qᵀ - L)       dSᵀ = Pᵀ ∘ ((V dOᵀ) ∘ Dᵀ - δ)
//   dV += (P ∘ D)ᵀ dO              dK += scale dSᵀ Q              dQ += scale dS K
//
// Tiling: a block owns 16 to 128 keys of one head, and each warp 16 of those, whose dK and dV stay
// in its registers. Q, dO, L and δ have two stages in shared memory. dSᵀ passes through shared
// memory, so that the warps can share out dQ, which they add to f32 sums in global memory. Heads
// wider than 128 take two blocks, each for half of the gradients' columns.
#include "cuda/attention/score_tile.cuh"
#include "cuda/attention/tile_choice.cuh"
#include "cuda/values.cuh"

namespace blksprs::cuda::tensor_cores {
namespace {

using namespace tile;

/// Queries are padded to whole tiles of any size.
constexpr int kQueryPadding = 64;
/// The most columns of the gradients that a block holds.
constexpr int kWidestPart = 128;

/// Per-query values in f32, for `queries` padded rows of each head.
struct Workspace {
  int queries;
  /// L / log 2, or +∞ where a query sees nothing, so that its weights are 0.
  float* shifts;
  float* deltas;
  /// dQ / scale, in tiles of 16×8, each as the four sums of lane 0, of lane 1, and so on. A warp's
  /// atomic additions then fall on adjacent addresses.
  float4* dq_sums;

  __device__ int64_t index(uint32_t head, int query) const {
    return int64_t{head} * queries + query;
  }
};

template <class T>
struct Arguments {
  AttentionInputs<T> in;
  Schedule schedule;
  Workspace work;
  HeadMatrices<T> dout;
  HeadMatrices<T> dk;
  HeadMatrices<T> dv;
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

/// Eight lanes for each padded query work out its shift and δ, and clear their share of dQ.
template <class T>
__global__ void prepare(HeadMatrices<T> out, HeadMatrices<T> dout, const float* log_sum_exp,
                        Workspace work, int size) {
  constexpr int kBlockQueries = kBlockThreads / 8;
  const uint32_t head = blockIdx.x / (work.queries / kBlockQueries);
  const int query = blockIdx.x % (work.queries / kBlockQueries) * kBlockQueries + threadIdx.x / 8;
  const int lane = threadIdx.x % 8;
  const bool real = query < out.rows();
  const GlobalMatrix<T> result = out[head];
  const GlobalMatrix<T> incoming = dout[head];
  float delta = 0;
  for (int col = 8 * lane; real && col < result.cols; col += 64) {
    const auto a = convert_pack<float>(*reinterpret_cast<Pack<T, 8>*>(result.at(query, col)));
    const auto b = convert_pack<float>(*reinterpret_cast<Pack<T, 8>*>(incoming.at(query, col)));
    for (int n = 0; n < 8; ++n) delta += a[n] * b[n];
  }
  delta = reduce_lanes<8>(delta, Plus());
  const int64_t index = work.index(head, query);
  for (int n = lane; n < size / 4; n += 8) work.dq_sums[index * (size / 4) + n] = {};
  if (lane != 0) return;
  const float total = real ? log_sum_exp[int64_t{head} * out.rows() + query] : -INFINITY;
  work.shifts[index] = total == -INFINITY ? INFINITY : total * kLog2E;
  work.deltas[index] = delta;
}

/// Calls `f(value, entry)` on each of the tile's values, with its column's entry of a shared
/// vector.
template <int kCols, class F>
__device__ void with_column_entries(Accumulator<16, kCols>& tile, uint32_t vector, F f) {
#pragma unroll
  for (int c = 0; c < kCols / 4; c += 2) {
    const auto pair = shared_at<float2>(vector + (tile.first_col() + tile.col_step(c)) * 4);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      f(tile.values[r][c], pair.x);
      f(tile.values[r][c + 1], pair.y);
    }
  }
}

/// Adds dS K to the sums of the tile's queries, which start at `sums`. The warps share it out.
template <class T, int kSize, class Tiles>
__device__ void add_query_gradient(float4* sums, int first_col) {
  using Shared = SharedMemory<T, kSize, Tiles>;
  constexpr int kRows = std::min(Tiles::kCols, 32);
  constexpr int kRowGroups = Tiles::kCols / kRows;
  constexpr int kCols = std::min(kSize, kWidestPart) / (Tiles::kWarps / kRowGroups);
  const int row = warp_index() % kRowGroups * kRows;
  const int col = first_col + warp_index() / kRowGroups * kCols;
  Accumulator<kRows, kCols> dq;
  multiply<Tiles::kRows>(dq, Shared::ds().transposed(0, row), Shared::k().transposed(0, col));
  sums += (row / 16 * (kSize / 8) + col / 8) * kWarpSize + lane_index();
#pragma unroll
  for (int m = 0; m < kRows / 16; ++m) {
#pragma unroll
    for (int n = 0; n < kCols / 8; ++n) {
      const float* upper = &dq.values[2 * m][2 * n];
      const float* lower = &dq.values[2 * m + 1][2 * n];
      atomic_add(sums + (m * (kSize / 8) + n) * kWarpSize,
                 {upper[0], upper[1], lower[0], lower[1]});
    }
  }
}

template <class T, int kSize, class Tiles>
__global__ void __launch_bounds__(Tiles::kThreads)
    differentiate(const __grid_constant__ Arguments<T> args) {
  using Shared = SharedMemory<T, kSize, Tiles>;
  constexpr int kQueries = Tiles::kCols;
  constexpr int kPart = std::min(kSize, kWidestPart);
  const AttentionInputs<T>& in = args.in;
  const Task task = args.schedule.task();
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
  Shared::k().template load_async<Tiles::kThreads>(in.k[task.head].from(first_key));
  Shared::v().template load_async<Tiles::kThreads>(in.v[task.head].from(first_key));
  PlannedTile current = task.tile(0);
  PlannedTile next = task.tile(1);
  fetch(0, current);
  await_copies();

  // K and V stay in registers where they can be spared.
  using Keys = std::conditional_t<kSize == 64 && !Tiles::kGeneral, RegisterTile<T, 16, kSize>,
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
    if (current.mask != PlannedTile::kFull) {
      hide(p, args.schedule.mask(current, Tiles::kRows) + warp_row);
    }
    with_column_entries(
        p, Shared::shifts(stage),
        [scale = in.scale * kLog2E](float& x, float shift) { x = fast_exp2(x * scale - shift); });

    Accumulator<16, kQueries> ds;
    multiply<kSize>(ds, v, Shared::dout(stage).view());
    const auto finish_ds = [&] {
      with_column_entries(ds, Shared::deltas(stage), [](float& x, float delta) { x -= delta; });
      ds.for_each([&](float& x, int r, int c) { x *= p.values[r][c]; });
    };
    if (Tiles::kGeneral && in.dropout.active()) {
      const KeptWeights<kQueries> kept(in, task.head, PlanRows::keys, first_key + warp_row,
                                       current.col * kQueries);
      kept.apply(ds);
      finish_ds();
      kept.apply(p);
    } else {
      finish_ds();
    }

    const RegisterTile<T, 16, kQueries> rounded_ds(ds);
    Shared::ds().store(warp_row, rounded_ds);
    multiply<kQueries>(dv, RegisterTile<T, 16, kQueries>(p),
                       Shared::dout(stage).transposed(0, first_col));
    multiply<kQueries>(dk, rounded_ds, Shared::q(stage).transposed(0, first_col));
    __syncthreads();  // all of dSᵀ is there
    add_query_gradient<T, kSize, Tiles>(
        args.work.dq_sums + args.work.index(task.head, current.col * kQueries) * (kSize / 4),
        first_col);

    current = next;
    next = after_next;
    await_copies();  // the next stage has arrived, and every warp is done with this one and dSᵀ
  }

  dk.for_each([&](float& x, int, int) { x *= in.scale; });
  Shared::k().write_through(warp_row, dk, args.dk[task.head].from(first_key, first_col));
  Shared::v().write_through(warp_row, dv, args.dv[task.head].from(first_key, first_col));
}

/// A warp rounds 16 queries × 64 columns of dQ.
template <class T>
__global__ void finish_query_gradient(Workspace work, int size, float scale, HeadMatrices<T> dq) {
  const uint32_t head = blockIdx.x / (work.queries / kQueryPadding);
  const int first_query = blockIdx.x % (work.queries / kQueryPadding) * kQueryPadding;
  const int row = warp_index() * 16;
  const int col = blockIdx.y * 64;
  const float4* sums =
      work.dq_sums + work.index(head, first_query + row) * (size / 4) + col / 8 * kWarpSize;
  Accumulator<16, 64> tile;
#pragma unroll
  for (int n = 0; n < 8; ++n) {
    const float4 four = sums[n * kWarpSize + lane_index()];
    tile.values[0][2 * n] = four.x * scale;
    tile.values[0][2 * n + 1] = four.y * scale;
    tile.values[1][2 * n] = four.z * scale;
    tile.values[1][2 * n + 1] = four.w * scale;
  }
  SharedTile<T, kQueryPadding, 64>(shared_memory())
      .write_through(row, tile, dq[head].from(first_query, col));
}

template <class T, int kSize, class Tiles>
Candidate<Arguments<T>> candidate(double speed) {
  return {differentiate<T, kSize, Tiles>,
          {Tiles::kRows, Tiles::kCols},
          Tiles::kThreads,
          SharedMemory<T, kSize, Tiles>::kBytes,
          Tiles::kGeneral,
          speed};
}

template <class T, int kSize>
std::vector<Candidate<Arguments<T>>> candidates() {
  std::vector list{candidate<T, kSize, Tiling<64, 64, 4>>(0.93),
                   candidate<T, kSize, Tiling<32, 32, 2>>(0.68),
                   candidate<T, kSize, Tiling<16, 16, 1>>(0.4)};
  if constexpr (kSize <= 128) list.insert(list.begin(), candidate<T, kSize, Tiling<128, 64, 8>>(1));
  return list;
}

}  // namespace

void backward(const Context& context, const AttentionProblem& problem,
              const ForwardResults& results, const Tensor& dout,
              const AttentionGradients& gradients) {
  with_head_type(problem, [&]<class T, int kSize>() {
    const auto chosen = choose(context, problem, PlanRows::keys, candidates<T, kSize>());
    const TilePlan plan =
        tile_plan(problem.pattern, PlanRows::keys, chosen.shape, context.device());
    const int64_t queries = round_up(problem.q.size(2), kQueryPadding);
    const int64_t rows = problem.q.size(0) * problem.q.size(1) * queries;
    const Tensor vectors = context.allocate({2, rows}, DType::f32);
    const Tensor dq_sums = context.allocate({rows, kSize}, DType::f32);
    const Workspace work{static_cast<int>(queries), context.use<float>(vectors),
                         context.use<float>(vectors) + rows, context.use<float4>(dq_sums)};
    launch(context, prepare<T>, thread_per_item(8 * rows), {context, results.out}, {context, dout},
           context.use<float>(results.log_sum_exp), work, kSize);

    const int64_t head_bytes =
        bytes_per_head(problem.q) + bytes_per_head(dout) + queries * kSize * 4;
    Arguments<T> args{{context, problem},
                      {context, problem, plan, head_bytes},
                      work,
                      {context, dout},
                      {context, gradients.dk},
                      {context, gradients.dv}};
    // With one block for each head at a time, the additions to dQ come in a fixed order.
    const uint32_t launches = is_deterministic() ? args.schedule.rows_per_head() : 1;
    for (uint32_t rank = 0; rank < launches; ++rank) {
      if (launches > 1) args.schedule.restrict_to(rank);
      launch(context, chosen.kernel, chosen.grid(args.schedule, ceil_div(kSize, kWidestPart)),
             args);
    }

    launch(context, finish_query_gradient<T>,
           {rows / kQueryPadding, kQueryPadding / 16 * kWarpSize,
            SharedTile<T, kQueryPadding, 64>::kBytes, kSize / 64},
           work, kSize, args.in.scale, {context, gradients.dq});
  });
}

}  // namespace blksprs::cuda::tensor_cores
