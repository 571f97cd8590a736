// Cuts each column of a sparse result into the fewest strips, of nearly equal widths.
//
// Tiling: a thread takes a piece, and drafts the strips that start with it. A stable sort by matrix
// and band then puts them in order, and the unused drafts last.
#pragma once

#include "cuda/sparse/matmul/strip_geometry.cuh"
#include "cuda/tile/threads.cuh"

namespace blksprs::cuda {

template <class = void>
__global__ void draft_strips(const __grid_constant__ SparseResultStrips strips, int piece_count,
                             int64_t unused_key, int64_t* keys,
                             SparseResultStrips::ListedStrip* drafts,
                             SparseResultStrips::Header* header) {
  if (item_index() >= piece_count) return;
  const int piece = item_index();
  const auto block = strips.layout.block(strips.entry_of(piece));
  const auto [begin, end] = strips.layout.row(block.batch, block.row);
  const int place = piece - strips.pieces_in(begin);
  const int total = strips.pieces_in(end - begin);
  const int width = ceil_div(total, ceil_div(total, kStripWidth >> strips.log_piece()));
  const bool starts = place % width == 0;
  const int count = min(width, total - place);
  const int band = (place + count / 2) * strips.kBands / total;
  const int narrows = strips.narrows_per_block();
  if (starts) atomicAdd(&header->count, narrows);
  for (int n = 0; n < narrows; ++n) {
    const int64_t index = int64_t{piece} * narrows + n;
    keys[index] = starts ? block.batch * strips.kBands + band : unused_key;
    drafts[index] = {piece, static_cast<int16_t>(count), static_cast<int16_t>(n * kMostNarrow)};
  }
}

}  // namespace blksprs::cuda
