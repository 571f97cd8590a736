#include "cuda/attention/pages/pages.hpp"

#include "core/tensor/type_rules.hpp"
#include "cuda/attention/pages/arguments.cuh"
#include "cuda/runtime/index_faults.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<PageTable, std::array<PageWrite, 2>, int64_t, int, int> kWrite(
    "cuda/attention/pages/pages.cuh", "write_pages", [](int) { return every({wide_floats()}); });
const Listed kListed{&kWrite};

}  // namespace

PageTable::PageTable(const Context& context, const Paging& paging, int64_t rows, int64_t heads) {
  if (!paging.defined()) return;
  table_ = context.use<int32_t>(paging.table);
  lengths_ = context.use<int32_t>(paging.lengths);
  entries_ = static_cast<uint32_t>(paging.table.size(1));
  pages_ = static_cast<int>(rows / paging.page_size);
  page_size_ = paging.page_size;
  heads_ = heads;
  faults_ = per_device<IndexFaults>(context).channel(context);
  op_ = kPagesOp;
}

void write_tokens(const Paging& paging, const std::array<Tensor, 2>& pools,
                  const std::array<Tensor, 2>& tokens) {
  const Context context(pools[0].device());
  const auto described = [&](int n) {
    PageWrite own{{context, pools[n]}, {context, tokens[n]}, {}, {}, pools[n].size(2)};
    std::ranges::copy(pools[n].strides(), own.pool_strides.begin());
    std::ranges::copy(tokens[n].strides(), own.token_strides.begin());
    return own;
  };
  const Shape rows = leading(tokens[0].shape(), 1);
  Grid grid = early(thread_per_item(rows.numel() * kWarpSize));
  grid.layers = 2;
  launch(context, kWrite(compute_type(pools[0].dtype())), grid,
         {context, paging, pools[0].size(1), rows[1]}, {described(0), described(1)},
         rows[0] * rows[1], static_cast<int>(rows[1]), static_cast<int>(rows[2]));
}

}  // namespace blksprs::cuda
