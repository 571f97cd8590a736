#pragma once

#include <vector>

#include "cuda/dense/tensor_list.cuh"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda {

/// Calls `launch_list(list, grid)` for as many items at a time as a list holds.
template <class Item, class Launch>
void in_lists(const std::vector<Item>& items, Launch launch_list) {
  for (size_t next = 0; next < items.size();) {
    TensorList<Item> list;
    Grid grid{0};
    for (; next < items.size() && list.size < TensorList<Item>::kMost; ++next, ++list.size) {
      list.items[list.size] = items[next];
      list.first_blocks[list.size] = grid.blocks;
      grid.blocks += ceil_div(items[next].count, kChunk);
    }
    launch_list(list, grid);
  }
}

}  // namespace blksprs::cuda
