// The norms of norm.cu in one pass, with a transformer's residual stream s = x + addend:
//   forward   writes s, y, and n if y's type is narrower than s's, so that s need not be kept
//   backward  adds ds to dx, writes dx in both types, and sums dw and db
//
// Tiling: a thread holds up to four packs of a row, and a row has as many warps as that takes.
// Backward has one block for each multiprocessor, which sums dw and db over its rows; a reduction
// adds the blocks' sums. Only what the next product reads is asked to stay in L2.
#include "core/kernels/dense/reduction.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/dense/normalization/statistics.cuh"
#include "cuda/dense/rows.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/ptx.cuh"

namespace blksprs::cuda {
namespace {

constexpr int kPacks = 4;
constexpr int kPerThread = 4 * kPacks;
constexpr int kMostThreads = 512;

using tile::Reuse;
using Statistics = NormStatistics<float>;
template <class E>
using Part = Pack<Pack<E, 4>, kPacks>;
/// A pack of 4, as the loads and stores with cache hints take it.
template <class E>
using Words = std::conditional_t<sizeof(E) == 4, uint4, uint2>;

/// A thread's share of one row. Past the last row it is empty, and still meets the others.
class Share {
 public:
  __device__ Share(const RowShape& shape, int64_t row)
      : start_(row * shape.width), width_(row < shape.rows ? static_cast<int>(shape.width) : 0) {}

  __device__ bool leads() const { return width_ > 0 && threadIdx.x == 0; }

  /// Calls `f(pack, column)`.
  template <class F>
  __device__ void for_each(F f) const {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      const int col = 4 * (pack * blockDim.x + threadIdx.x);
      if (col < width_) f(pack, col);
    }
  }

  /// Zeros for a null matrix. Nothing is converted here, which would wait for each load in turn.
  template <class E>
  __device__ Part<E> load(const E* matrix) const {
    Part<E> part{};
    if (matrix == nullptr) return part;
    for_each([&](int pack, int col) {
      reinterpret_cast<Words<E>&>(part[pack]) =
          __ldcs(reinterpret_cast<const Words<E>*>(matrix + start_ + col));
    });
    return part;
  }

  template <class E>
  __device__ void store(E* matrix, int col, const Pack<float, 4>& values, Reuse reuse) const {
    if (matrix == nullptr) return;
    auto* target = reinterpret_cast<Words<E>*>(matrix + start_ + col);
    const Pack<E, 4> rounded = convert_pack<E>(values);
    const auto& words = reinterpret_cast<const Words<E>&>(rounded);
    if (reuse == Reuse::none) return __stcs(target, words);
    *target = words;
  }

 private:
  int64_t start_;
  int width_;
};

/// S is the stream's element type, and Y the result's.
template <class S, class Y>
struct Forward {
  const S* x;
  const Y* addend;
  Floats weight;
  Floats bias;
  float eps;
  bool centred;
  S* sum;
  Y* y;
  Y* normalized;
  Statistics* statistics;
};

template <class S, class Y>
__global__ void __launch_bounds__(kMostThreads) normalize(RowShape shape, Forward<S, Y> call) {
  await_last_kernel();
  const Share share(shape, shape.row());
  const Part<S> x = share.load(call.x);
  const Part<Y> addend = share.load(call.addend);
  Part<float> s{};
  float total = 0;
  share.for_each([&](int pack, int col) {
    for (int n = 0; n < 4; ++n) {  // rounded, as backward will find it
      s[pack][n] = convert<S>(convert<float>(x[pack][n]) + convert<float>(addend[pack][n]));
      total += s[pack][n];
    }
    share.store(call.sum, col, s[pack], Reuse::none);
  });
  const auto variance_after_subtracting = [&](float shift) {
    float squares = 0;
    share.for_each([&](int pack, int) {
      for (float& value : s[pack].values) value -= shift, squares += value * value;
    });
    return reduce_row(squares, Plus()) / shape.width;
  };
  float mean = call.centred ? reduce_row(total, Plus()) / shape.width : 0;
  float variance = variance_after_subtracting(mean);
  const bool is_far = is_far_from_zero(mean, variance);
  // Rows of several warps share the block's barriers, so they take this rare branch together.
  if (blockDim.x == kWarpSize ? is_far : __syncthreads_or(is_far)) {
    float left = 0;
    share.for_each([&](int pack, int) {
      for (const float value : s[pack].values) left += value;
    });
    left = reduce_row(left, Plus()) / shape.width;
    const float corrected = is_far ? mean + left : mean;
    variance = variance_after_subtracting(is_far ? corrected - mean : 0);
    mean = corrected;
  }
  const float r = ::rsqrt(variance + call.eps);
  if (share.leads())
    call.statistics[shape.row()] = call.normalized ? Statistics{0, 1, r} : Statistics{mean, r, r};

  share.for_each([&](int pack, int col) {
    for (float& value : s[pack].values) value *= r;
    share.store(call.normalized, col, s[pack], Reuse::none);
    const auto w = load_or<float, 4>(call.weight, col, 1);
    const auto b = load_or<float, 4>(call.bias, col, 0);
    for (int n = 0; n < 4; ++n) s[pack][n] = s[pack][n] * w[n] + b[n];
    share.store(call.y, col, s[pack], Reuse::likely);
  });
}

template <class S, class Y>
struct Backward {
  const Y* kept;
  const Statistics* statistics;
  Floats weight;
  bool centred;
  const Y* dy;
  const S* dsum;
  S* dx;
  Y* rounded;
  /// A row for each block.
  float* dweights;
  float* dbiases;
};

/// Adds up the parts of the block's rows of threads, into the block's row of `sums`.
__device__ void write_block_sum(const RowShape& shape, const Part<float>& part, float* sums) {
  if (sums == nullptr) return;
  __shared__ __align__(16) float parts[kMostThreads * kPerThread];
  __syncthreads();  // the previous call has been read
  Share(shape, 0).for_each([&](int pack, int col) {
    *reinterpret_cast<Pack<float, 4>*>(parts + threadIdx.y * shape.width + col) = part[pack];
  });
  __syncthreads();
  const int threads = blockDim.x * blockDim.y;
  for (int col = threadIdx.y * blockDim.x + threadIdx.x; col < shape.width; col += threads) {
    float total = 0;
    for (int row = 0; row < blockDim.y; ++row) total += parts[row * shape.width + col];
    sums[blockIdx.x * shape.width + col] = total;
  }
}

template <class S, class Y>
__global__ void __launch_bounds__(kMostThreads) differentiate(RowShape shape, Backward<S, Y> call) {
  await_last_kernel();
  Part<float> dweight{};
  Part<float> dbias{};
  const int64_t step = gridDim.x * blockDim.y;
  for (int64_t row = shape.row(); row - threadIdx.y < shape.rows; row += step) {
    const Share share(shape, row);
    const Statistics of_row = call.statistics[min(row, shape.rows - 1)];
    const Part<Y> kept = share.load(call.kept);
    const Part<Y> dy = share.load(call.dy);
    const Part<S> dsum = share.load(call.dsum);
    Part<float> g{};
    float shift = 0;
    float slope = 0;
    share.for_each([&](int pack, int col) {
      const auto w = load_or<float, 4>(call.weight, col, 1);
      for (int n = 0; n < 4; ++n) {
        const float normalized = of_row.normalize(convert<float>(kept[pack][n]));
        const auto incoming = convert<float>(dy[pack][n]);
        dweight[pack][n] += incoming * normalized;
        dbias[pack][n] += incoming;
        shift += g[pack][n] = incoming * w[n];
        slope += g[pack][n] * normalized;
      }
    });
    shift = call.centred ? reduce_row(shift, Plus()) / shape.width : 0;
    slope = reduce_row(slope, Plus()) / shape.width;
    share.for_each([&](int pack, int col) {
      Pack<float, 4> dx = convert_pack<float>(dsum[pack]);
      for (int n = 0; n < 4; ++n) {
        const float normalized = of_row.normalize(convert<float>(kept[pack][n]));
        dx[n] += of_row.inverse_deviation * (g[pack][n] - shift - normalized * slope);
      }
      share.store(call.dx, col, dx, call.rounded ? Reuse::none : Reuse::likely);
      share.store(call.rounded, col, dx, Reuse::likely);
    });
  }
  write_block_sum(shape, dweight, call.dweights);
  write_block_sum(shape, dbias, call.dbiases);
}

/// A row of threads for each row of the matrix.
Grid grid_for(const RowShape& shape, int block_threads) {
  const int64_t per_row = round_up(ceil_div(shape.width, kPerThread), kWarpSize);
  const int64_t rows = std::max<int64_t>(block_threads / per_row, 1);
  return {ceil_div(shape.rows, rows), dim3(per_row, rows)};
}

/// `operands` may be undefined.
bool can_take(const Context& context, DType stream, DType result,
              std::initializer_list<Tensor> operands) {
  const int64_t width = operands.begin()->size(1);
  return result != DType::f64 && (stream == DType::f32 || stream == result) && width % 4 == 0 &&
         width <= kMostThreads * kPerThread &&
         std::all_of(operands.begin(), operands.end(),
                     [&](const Tensor& x) { return Floats(context, x).is_aligned_for(4); });
}

bool is_absent_or_of(const Tensor& x, DType dtype) { return !x.defined() || x.dtype() == dtype; }

/// Calls `f(S, Y)`.
template <class F>
void with_types(DType stream, DType result, F f) {
  if (result == DType::f32) return f(float{}, float{});
  with_half_type(result, [&]<class Y>(Y y) { stream == result ? f(y, y) : f(float{}, y); });
}

}  // namespace

std::optional<NormResult> norm_in_registers(const Context& context, const NormProblem& problem) {
  const Tensor& x = problem.x;
  const DType type = problem.result_type;
  if (!is_absent_or_of(problem.addend, type) ||
      !can_take(context, x.dtype(), type, {x, problem.addend, problem.weight, problem.bias})) {
    return std::nullopt;
  }
  const RowShape shape(x);
  const Tensor sum = problem.addend.defined() ? allocate_like(x) : Tensor();
  const Tensor normalized =
      problem.for_backward && type != x.dtype() ? context.allocate(x.shape(), type) : Tensor();
  NormResult result{sum.defined() ? sum : x, context.allocate(x.shape(), type), normalized,
                    context.allocate({shape.rows, Statistics::kCount}, DType::f32)};
  if (!normalized.defined()) result.kept = result.sum;
  with_types(x.dtype(), type, [&]<class S, class Y>(S, Y) {
    launch_early(context, normalize<S, Y>, grid_for(shape, kBlockThreads), shape,
                 {context.use<S>(x),
                  context.use_if_defined<Y>(problem.addend),
                  {context, problem.weight},
                  {context, problem.bias},
                  static_cast<float>(problem.eps),
                  problem.centred,
                  context.use_if_defined<S>(sum),
                  context.use<Y>(result.y),
                  context.use_if_defined<Y>(normalized),
                  context.use<Statistics>(result.statistics)});
  });
  return result;
}

std::optional<NormGradients> norm_in_registers(const Context& context,
                                               const NormGradientProblem& problem) {
  const Tensor& dy = problem.dy;
  if (problem.kept.dtype() != dy.dtype() ||
      !can_take(context, problem.sum_type, dy.dtype(),
                {dy, problem.kept, problem.dsum, problem.weight})) {
    return std::nullopt;
  }
  const RowShape shape(dy);
  Grid grid = grid_for(shape, kMostThreads);
  grid.blocks = std::min<int64_t>(grid.blocks, context.attribute(cudaDevAttrMultiProcessorCount));
  const auto block_sums = [&](bool wanted) {
    return wanted ? context.allocate({grid.blocks, shape.width}, DType::f32) : Tensor();
  };
  const Tensor dweights = block_sums(problem.weight.defined());
  const Tensor dbiases = block_sums(problem.wants_dbias);
  NormGradients result{context.allocate(dy.shape(), problem.sum_type)};
  if (problem.wants_rounded && dy.dtype() != problem.sum_type) result.rounded = allocate_like(dy);
  with_types(problem.sum_type, dy.dtype(), [&]<class S, class Y>(S, Y) {
    launch_early(context, differentiate<S, Y>, grid, shape,
                 {context.use<Y>(problem.kept),
                  context.use<Statistics>(problem.statistics),
                  {context, problem.weight},
                  problem.centred,
                  context.use<Y>(dy),
                  context.use_if_defined<S>(problem.dsum),
                  context.use<S>(result.dx),
                  context.use_if_defined<Y>(result.rounded),
                  context.use_if_defined<float>(dweights),
                  context.use_if_defined<float>(dbiases)});
  });
  if (dweights.defined()) result.dweight = column_sums(dweights);
  if (dbiases.defined()) result.dbias = column_sums(dbiases);
  return result;
}

}  // namespace blksprs::cuda
