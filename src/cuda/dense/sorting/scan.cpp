#include "cuda/dense/sorting/scan.hpp"

#include "core/tensor/copy.hpp"
#include "cuda/dense/arguments.cuh"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/dense/sorting/scan.cuh";
constexpr Kernel<Scan> kByWarps(kFile, "scan_by_warps", each_compute_type);
constexpr Kernel<Scan> kByThreads(kFile, "scan_by_threads", each_compute_type);
const Listed kListed{&kByWarps, &kByThreads};

}  // namespace

Tensor running_sums(const Tensor& input, bool from_end) {
  const Context context(input.device());
  const Tensor x = contiguous_of(input);
  Tensor y = context.allocate(x.shape(), sum_type(x.dtype()));
  const AxisSplit shape = split_at(x.shape(), 1);
  const bool is_by_warps = shape.inner == 1 && shape.extent > 16;
  const int64_t threads = shape.outer * shape.inner * (is_by_warps ? kWarpSize : 1);
  // A walker's chunk is whole steps, and long enough to be worth a second launch.
  const int64_t step = is_by_warps ? 2048 : 32;
  const int64_t wanted = int64_t{1024} * context.multiprocessors() / threads;
  const int64_t length = round_up(
      ceil_div(shape.extent, wanted < 4 ? 1 : std::min<int64_t>(wanted, is_by_warps ? 4096 : 256)),
      step);
  Scan scan{{context, x}, {}, shape, ceil_div(shape.extent, length), length, from_end};
  scan.is_packed = shape.extent % 4 == 0 && scan.x.is_aligned_for(4);

  const auto variant = (is_by_warps ? kByWarps : kByThreads)(compute_type(x.dtype()));
  const Grid grid = early(thread_per_item(threads * scan.chunks));
  const Tensor totals = scan.chunks > 1
                            ? context.allocate({shape.outer, scan.chunks, shape.inner}, DType::i64)
                            : Tensor();
  scan.totals = context.use_if_defined(totals);
  if (totals.defined()) launch(context, variant, grid, scan);
  scan.y = {context, y};
  launch(context, variant, grid, scan);
  return y;
}

}  // namespace blksprs::cuda
