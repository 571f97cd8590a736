// Attention in f32 and f64, one visible pair at a time. With s = scale q·k, L the log-sum-exp of a
// query's scores, p = exp(s - L), D the pair's dropout factor and δ = dO·O:
//   O = sum of p D v, with an online softmax
//   ds = scale p (D dO·v - δ)      dq += ds k      dk += ds q      dv += p D dO
//
// Tiling: a warp takes one query, or one key for dk and dv, and its lanes hold every 32nd column.
// It walks the set bits of its row in each of the plan's 8×64 tiles. There are no atomics.
#include "core/types.hpp"
#include "cuda/attention/arguments.cuh"

namespace blksprs::cuda::generic {
namespace {

constexpr int kTileRows = kBlockThreads / kWarpSize;
constexpr int kTileCols = 64;
constexpr int kResidentBlocks = 4;

/// A row of a head's matrix, spread over a warp.
template <class T>
class WarpVector {
 public:
  WarpVector() = default;
  __device__ WarpVector(const tile::GlobalMatrix<T>& matrix, int row) {
    for_each_col(matrix, [&](int n, int col) { parts_[n] = *matrix.at(row, col); });
  }

  __device__ void store(const tile::GlobalMatrix<T>& matrix, int row) const {
    for_each_col(matrix, [&](int n, int col) { *matrix.at(row, col) = parts_[n]; });
  }

  __device__ T dot(const WarpVector& other) const {
    T total = 0;
    for (int n = 0; n < kParts; ++n) total += parts_[n] * other.parts_[n];
    return reduce_lanes(total, Plus());
  }

  __device__ void scale(T factor) {
    for (T& part : parts_) part *= factor;
  }

  __device__ void add(T factor, const WarpVector& other) {
    for (int n = 0; n < kParts; ++n) parts_[n] += factor * other.parts_[n];
  }

 private:
  static constexpr int kParts = kLargestHeadSize / kWarpSize;

  template <class F>
  __device__ static void for_each_col(const tile::GlobalMatrix<T>& matrix, F f) {
#pragma unroll
    for (int n = 0; n < kParts; ++n) {
      const int col = n * kWarpSize + tile::lane_index();
      if (col < matrix.cols) f(n, col);
    }
  }

  T parts_[kParts] = {};
};

template <class T>
struct Arguments {
  AttentionInputs<T> in;
  HeadMatrices<T> out;
  T* log_sum_exp;

  __device__ int64_t index(uint32_t head, int query) const {
    return int64_t{head} * in.q.rows() + query;
  }

  __device__ T dropout_factor(uint32_t head, int query, int key) const {
    if (!in.dropout.active()) return 1;
    const RandomWords words = in.draw(head, query, key);
    return words[WeightDraw::word(query, key)] < in.dropout.threshold ? 0 : in.kept_scale;
  }
};

__device__ int own_row(const Task& task) { return task.row * kTileRows + tile::warp_index(); }

/// Calls `visit(column)` for each visible pair in this warp's row.
template <class Visit>
__device__ void for_each_visible(const Schedule& schedule, const Task& task, Visit visit) {
  for (int step = 0; step < task.tile_count; ++step) {
    const PlannedTile tile = task.tile(step);
    uint64_t bits = tile.mask == PlannedTile::kFull
                        ? ~0ULL
                        : schedule.mask_word(tile, {kTileRows, kTileCols}, tile::warp_index());
    for (; bits != 0; bits &= bits - 1) visit(tile.col * kTileCols + __ffsll(bits) - 1);
  }
}

template <class T>
__global__ void attend(const __grid_constant__ Arguments<T> args,
                       const __grid_constant__ Schedule schedule) {
  const Task task = schedule.task(blockIdx.x);
  const int query = own_row(task);
  if (query >= args.in.q.rows()) return;
  const WarpVector<T> q(args.in.q[task.head], query);
  const auto k = args.in.k[task.head];
  const auto v = args.in.v[task.head];
  WarpVector<T> out;
  T largest = -INFINITY;
  T total = 0;
  for_each_visible(schedule, task, [&](int key) {
    const T score = q.dot({k, key}) * args.in.scale;
    if (score == -INFINITY) return;
    if (score > largest) {
      const T decay = ::exp(largest - score);
      out.scale(decay);
      total *= decay;
      largest = score;
    }
    const T weight = ::exp(score - largest);
    total += weight;
    out.add(weight * args.dropout_factor(task.head, query, key), {v, key});
  });
  out.scale(total == 0 ? 0 : 1 / total);
  out.store(args.out[task.head], query);
  if (tile::lane_index() == 0)
    args.log_sum_exp[args.index(task.head, query)] = largest + ::log(total);
}

/// One pair's p D and ds.
template <class T>
struct PairGradient {
  __device__ PairGradient(const Arguments<T>& args, uint32_t head, int query, int key, T q_dot_k,
                          T dout_dot_v, T delta) {
    const T score = q_dot_k * args.in.scale;
    const T p = score == -INFINITY ? 0 : ::exp(score - args.log_sum_exp[args.index(head, query)]);
    const T factor = args.dropout_factor(head, query, key);
    weight = p * factor;
    ds = args.in.scale * p * (factor * dout_dot_v - delta);
  }

  T weight;
  T ds;
};

/// Also writes δ.
template <class T>
__global__ void query_gradient(const __grid_constant__ Arguments<T> args,
                               const __grid_constant__ Schedule schedule, HeadMatrices<T> douts,
                               T* deltas, HeadMatrices<T> dqs) {
  const Task task = schedule.task(blockIdx.x);
  const int query = own_row(task);
  if (query >= args.in.q.rows()) return;
  const WarpVector<T> q(args.in.q[task.head], query);
  const WarpVector<T> dout(douts[task.head], query);
  const T delta = dout.dot({args.out[task.head], query});
  const auto keys = args.in.k[task.head];
  const auto values = args.in.v[task.head];
  WarpVector<T> dq;
  for_each_visible(schedule, task, [&](int key) {
    const WarpVector<T> k(keys, key);
    dq.add(
        PairGradient<T>(args, task.head, query, key, q.dot(k), dout.dot({values, key}), delta).ds,
        k);
  });
  dq.store(dqs[task.head], query);
  if (tile::lane_index() == 0) deltas[args.index(task.head, query)] = delta;
}

template <class T>
__global__ void key_gradients(const __grid_constant__ Arguments<T> args,
                              const __grid_constant__ Schedule schedule, HeadMatrices<T> douts,
                              const T* deltas, HeadMatrices<T> dks, HeadMatrices<T> dvs) {
  const Task task = schedule.task(blockIdx.x);
  const int key = own_row(task);
  if (key >= args.in.k.rows()) return;
  const WarpVector<T> k(args.in.k[task.head], key);
  const WarpVector<T> v(args.in.v[task.head], key);
  const auto queries = args.in.q[task.head];
  const auto incoming = douts[task.head];
  WarpVector<T> dk;
  WarpVector<T> dv;
  for_each_visible(schedule, task, [&](int query) {
    const WarpVector<T> q(queries, query);
    const WarpVector<T> dout(incoming, query);
    const PairGradient<T> pair(args, task.head, query, key, q.dot(k), dout.dot(v),
                               deltas[args.index(task.head, query)]);
    dk.add(pair.ds, q);
    dv.add(pair.weight, dout);
  });
  dk.store(dks[task.head], key);
  dv.store(dvs[task.head], key);
}

/// Launches `kernel(arguments, schedule, rest...)` over a plan by `rows`.
template <class T, class... Rest>
void run(const Context& context, const AttentionProblem& problem, const ForwardResults& results,
         PlanRows rows, void (*kernel)(Arguments<T>, Schedule, Rest...),
         std::type_identity_t<Rest>... rest) {
  const Schedule schedule(context, problem, rows, {kTileRows, kTileCols}, kResidentBlocks);
  launch(context, kernel, {schedule.task_count()},
         {{context, problem}, {context, results.out}, context.use<T>(results.log_sum_exp)},
         schedule, rest...);
}

}  // namespace

void forward(const Context& context, const AttentionProblem& problem,
             const ForwardResults& results) {
  with_float_type(problem.q.dtype(), [&]<class T>(T) {
    run(context, problem, results, PlanRows::queries, attend<T>);
  });
}

void backward(const Context& context, const AttentionProblem& problem,
              const ForwardResults& results, const Tensor& dout,
              const AttentionGradients& gradients) {
  const Tensor deltas = context.allocate(results.log_sum_exp.shape(), dout.dtype());
  with_float_type(dout.dtype(), [&]<class T>(T) {
    run(context, problem, results, PlanRows::queries, query_gradient<T>, {context, dout},
        context.use<T>(deltas), {context, gradients.dq});
    run(context, problem, results, PlanRows::keys, key_gradients<T>, {context, dout},
        context.use<T>(deltas), {context, gradients.dk}, {context, gradients.dv});
  });
}

}  // namespace blksprs::cuda::generic
