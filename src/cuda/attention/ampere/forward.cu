// O = softmax(scale Q Kᵀ) V on tensor cores, with the softmax kept online: for each tile of keys,
//   S = Q Kᵀ,   m' = max(m, rowmax S),   P = exp(scale (S - m')),
//   l = l exp(scale (m - m')) + rowsum P,   O = O exp(scale (m - m')) + P V,
// and at the end O / l. m may lag a little behind the maximum. Scores never leave registers.
// The options of score_rules.cuh come between the product and the softmax.
//
// Tiling: a block owns one row of the plan's tiles, so 16 to 128 queries of one head, and each warp
// 16 or 32 of those. It visits only the listed tiles, and masks only the partial ones. K and V have
// two stages in shared memory: the next tile arrives while this one is multiplied.
#include "cuda/attention/ampere/warp_tiling.cuh"

namespace blksprs::cuda::ampere {
namespace {

using namespace tile;

template <class T, class Tiles>
struct Arguments {
  AttentionInputs<T> in;
  typename Tiles::Rule rule;
  Schedule schedule;
  MatrixStack<T> out;
  float* log_sum_exp;
};

template <class T, int kSize, class Tiles>
struct SharedMemory {
  using QueryTile = SharedTile<T, Tiles::kRows, kSize>;
  using KeyTile = SharedTile<T, Tiles::kCols, kSize>;
  using Bias = BiasStage<Tiles::kCols>;
  static constexpr int kBiasAt = QueryTile::kBytes + 4 * KeyTile::kBytes;
  static constexpr int kBytes =
      kBiasAt + (Tiles::Rule::kIsGeneral ? Tiles::kWarps * Bias::kBytes : 0);

  __device__ static QueryTile q() { return QueryTile(shared_memory()); }
  __device__ static KeyTile k(int stage) { return key_tile(2 * stage); }
  __device__ static KeyTile v(int stage) { return key_tile(2 * stage + 1); }
  __device__ static Bias bias() {
    return Bias(shared_memory() + kBiasAt + warp_index() * Bias::kBytes);
  }
  __device__ static KeyTile key_tile(int n) {
    return KeyTile(shared_memory() + QueryTile::kBytes + n * KeyTile::kBytes);
  }
};

template <class T, int kSize, class Tiles>
__global__ void __launch_bounds__(Tiles::kThreads)
    attend(const __grid_constant__ Arguments<T, Tiles> args) {
  using Shared = SharedMemory<T, kSize, Tiles>;
  constexpr int kWarpRows = Tiles::kWarpRows;
  constexpr int kKeys = Tiles::kCols;
  const AttentionInputs<T>& in = args.in;
  const Task task = args.schedule.task(blockIdx.x);
  const int first_query = task.row * Tiles::kRows;
  const int warp_row = warp_index() * kWarpRows;

  const GlobalMatrix<T> k = in.keys_of(task.head);
  const GlobalMatrix<T> v = in.values_of(task.head);
  const auto fetch = [&](int step, PlannedTile tile) {
    if (step >= task.tile_count) return;
    Shared::k(step % 2).template load_async<Tiles::kThreads>(k.from(tile.col * kKeys));
    Shared::v(step % 2).template load_async<Tiles::kThreads>(v.from(tile.col * kKeys));
  };
  Shared::q().template load_async<Tiles::kThreads>(in.q[task.head].from(first_query));
  PlannedTile current = task.tile(0);
  PlannedTile next = task.tile(1);
  fetch(0, current);
  await_copies();

  // Q stays in registers where they can be spared.
  using Queries = std::conditional_t<kWarpRows * kSize <= 2048, RegisterTile<T, kWarpRows, kSize>,
                                     decltype(Shared::q().view())>;
  const Queries q(Shared::q().view(warp_row));
  Accumulator<kWarpRows, kSize> out;
  OnlineSoftmax<kWarpRows> softmax(args.rule.unit());
  auto bias = Shared::bias();

  for (int step = 0; step < task.tile_count; ++step) {
    fetch(step + 1, next);
    const PlannedTile after_next = task.tile(step + 2);

    Accumulator<kWarpRows, kKeys> scores;
    multiply<kSize>(scores, q, Shared::k(step % 2).view());
    const TilePlace place{task.head, first_query + warp_row, current.col * kKeys, next.col * kKeys};
    args.rule.template adjust<PlanRows::queries>(scores, place, bias);
    hide<Tiles::kShape>(scores, args.schedule, current, warp_row);
    softmax.absorb(scores).apply(out);
    args.rule.drop(scores, place);
    multiply<kKeys>(out, RegisterTile<T, kWarpRows, kKeys>(scores),
                    Shared::v(step % 2).transposed());

    current = next;
    next = after_next;
    await_copies();  // the next stage has arrived, and every warp is done with this one
  }

  const int query = first_query + warp_row;
  softmax
      .finish(args.log_sum_exp + int64_t{task.head} * in.q.rows() + query, in.q.rows() - query,
              args.rule.kept_scale())
      .apply(out);
  Shared::q().write_through(warp_row, out, args.out[task.head].from(first_query));
}

template <class T, int kSize, class Tiles>
void run(const Context& context, const AttentionProblem& problem, const AttentionOutputs& results) {
  const Schedule schedule(context, problem, PlanRows::queries, Tiles::kShape, Tiles::kResident);
  launch(context, attend<T, kSize, Tiles>,
         {schedule.task_count(), Tiles::kThreads, SharedMemory<T, kSize, Tiles>::kBytes},
         {{context, problem},
          {context, problem},
          schedule,
          {context, results.out},
          context.use<float>(results.log_sum_exp)});
}

template <class T, int kSize, class Tiles>
TiledKernel<Forward> kernel(double teraflops) {
  return {run<T, kSize, Tiles>, Tiles::kShape, SharedMemory<T, kSize, Tiles>::kBytes, teraflops};
}

}  // namespace

void list_kernels(const AttentionProblem& problem, Kernels<Forward>& list) {
  with_head_type(problem, [&]<class T, int kSize>() {
    if (!problem.is_plain()) {
      list.push_back(kernel<T, kSize, Tiling<64, 64, 4, GeneralRule<T>>>(200));
      list.push_back(kernel<T, kSize, Tiling<16, 16, 1, GeneralRule<T>>>(80));
      return;
    }
    if constexpr (kSize <= 128) list.push_back(kernel<T, kSize, Tiling<128, 64, 4>>(380));
    list.push_back(kernel<T, kSize, Tiling<64, 64, 4>>(320));
    list.push_back(kernel<T, kSize, Tiling<32, 32, 2>>(230));
    list.push_back(kernel<T, kSize, Tiling<16, 16, 1>>(125));
  });
}

}  // namespace blksprs::cuda::ampere
