// Before the backward pass: δ = rowsum(dO ∘ O) - dL, and sums of 0. After it: dQ = scale × sums.
//
// Tiling: before, eight lanes take a query. After, a warp takes 16 queries × 64 columns.
#include "cuda/attention/query_sums.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {
namespace {

using namespace tile;

constexpr int kQueryPadding = 128;

template <class T>
__global__ void prepare(MatrixStack<T> out, MatrixStack<T> dout, VectorMemory::View vectors,
                        QuerySums::View work, int size) {
  await_last_kernel();
  constexpr int kBlockQueries = kBlockThreads / 8;
  const uint32_t head = blockIdx.x / (work.queries / kBlockQueries);
  const int query = blockIdx.x % (work.queries / kBlockQueries) * kBlockQueries + threadIdx.x / 8;
  const int lane = threadIdx.x % 8;
  const bool real = query < out.rows();
  const GlobalMatrix<T> result = out[head];
  const GlobalMatrix<T> incoming = dout[head];
  float dot = 0;
  for (int col = 8 * lane; real && col < result.cols; col += 64) {
    const auto a = convert_pack<float>(*reinterpret_cast<Pack<T, 8>*>(result.at(query, col)));
    const auto b = convert_pack<float>(*reinterpret_cast<Pack<T, 8>*>(incoming.at(query, col)));
    for (int n = 0; n < 8; ++n) dot += a[n] * b[n];
  }
  dot = reduce_lanes<8>(dot, Plus());
  const int64_t index = work.index(head, query);
  for (int n = lane; n < size / 4; n += 8) work.dq_sums[index * (size / 4) + n] = {};
  if (lane == 0) vectors.write(head, query, vectors.entry(head, query, dot));
}

template <class T>
__global__ void round_sums(QuerySums::View work, int size, float scale, MatrixStack<T> dq) {
  await_last_kernel();
  const uint32_t head = blockIdx.x / (work.queries / kQueryPadding);
  const int first_query = blockIdx.x % (work.queries / kQueryPadding) * kQueryPadding;
  const int row = warp_index() * 16;
  const int col = blockIdx.y * 64;
  const float4* sums = work.sums_at(size, head, first_query + row, col);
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

}  // namespace

QuerySums::QuerySums(const Context& context, const AttentionOutputs& results,
                     const AttentionOutputs& incoming, int size)
    : context_(context),
      size_(size),
      vectors_(context, results, incoming, kQueryPadding),
      rows_(incoming.out.size(0) * incoming.out.size(1) * vectors_.view().queries),
      sums_(context.allocate({rows_, size}, DType::f32)),
      view_{vectors_.view(), context.use<float4>(sums_)} {
  with_half_type(incoming.out.dtype(), [&]<class T>(T) {
    launch_early(context, prepare<T>, thread_per_item(8 * rows_), {context, results.out},
                 {context, incoming.out}, vectors_.view(), view_, size);
  });
}

void QuerySums::finish(float scale, const Tensor& dq) const {
  with_half_type(dq.dtype(), [&]<class T>(T) {
    launch_early(context_, round_sums<T>,
                 {rows_ / kQueryPadding, kQueryPadding / 16 * kWarpSize,
                  SharedTile<T, kQueryPadding, 64>::kBytes, static_cast<unsigned>(size_ / 64)},
                 view_, size_, scale, {context_, dq});
  });
}

}  // namespace blksprs::cuda
