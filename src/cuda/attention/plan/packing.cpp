#include "cuda/attention/plan/packing.hpp"

#include "core/pattern/tiles.cuh"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<const uint8_t*, int64_t, int, int, uint16_t*, MaskCell*> kPack(
    "cuda/attention/plan/packing.cuh", "plan_pack_mask");
const Listed kListed{&kPack};

}  // namespace

PackedMask packed(const Tensor& flags) {
  constexpr int kCellsOfWarp = 8;
  const Context context(flags.device());
  const int64_t matrices = flags.size(0);
  const auto queries = static_cast<int>(flags.size(1));
  const auto keys = static_cast<int>(flags.size(2));
  const int64_t cell_rows = matrices * ceil_div(queries, MaskCell::kSide);
  const int64_t cell_cols = ceil_div(keys, MaskCell::kSide);
  PackedMask mask{context.allocate({matrices * queries, cell_cols}, DType::i64),
                  context.allocate({cell_rows, cell_cols, 2}, DType::boolean)};
  launch(context, kPack(),
         thread_per_item(cell_rows * ceil_div(cell_cols, kCellsOfWarp) * kWarpSize),
         context.use<uint8_t>(flags), cell_rows, queries, keys, context.use<uint16_t>(mask.words),
         context.use<MaskCell>(mask.cells));
  return mask;
}

}  // namespace blksprs::cuda
