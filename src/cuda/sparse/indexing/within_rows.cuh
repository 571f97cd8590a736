// gather:       out[i, j] = values[i, index[i, j]]
// scatter_add:  out[i, index[i, j]] += values[i, j]
//
// Tiling: a warp for each row (warp_row.cuh), in packs of four. A block's eight rows lie in one
// block row, whose stored blocks it tabulates in shared memory, so that indices need no search.
// A scatter sums its row in shared memory and writes it once.
#pragma once

#include "cuda/sparse/indexing/arguments.cuh"
#include "cuda/sparse/warp_row.cuh"
#include "cuda/tile/ptx.cuh"

namespace blksprs::cuda {

/// Finds the stored entry of a column in one block row, for up to kMostBlockCols block columns.
class ColumnTable {
 public:
  /// All threads of the block call this.
  __device__ ColumnTable(const LayoutView& layout, LayoutView::Entries blocks)
      : cols_(static_cast<uint32_t>(layout.cols)), log_size_(layout.log_size) {
    __shared__ int16_t places[kMostBlockCols];
    for (uint32_t col = threadIdx.x; col << log_size_ < cols_; col += kBlockThreads)
      places[col] = -1;
    __syncthreads();
    for (int n = blocks.begin + threadIdx.x; n < blocks.end; n += kBlockThreads) {
      places[layout.block_cols[n]] = static_cast<int16_t>(n - blocks.begin);
    }
    __syncthreads();
    places_ = places;
  }

  /// Negative if the column is out of range or its block absent.
  template <class Index>
  __device__ int entry_of(Index index) const {
    // Without a branch, the lookups of a pack overlap.
    const bool is_inside =
        static_cast<std::conditional_t<sizeof(Index) == 4, uint32_t, uint64_t>>(index) < cols_;
    const int col = is_inside ? static_cast<int>(index) : 0;
    const int entry = places_[col >> log_size_] * (1 << log_size_) + (col & ((1 << log_size_) - 1));
    return is_inside ? entry : -1;
  }

 private:
  const int16_t* places_;
  uint32_t cols_;
  int log_size_;
};

/// The same for any number, and a little slower. Block columns share the table's slots; one that
/// has none is searched for.
class FoldedColumnTable {
 public:
  __device__ FoldedColumnTable(const LayoutView& layout, LayoutView::Entries blocks)
      : layout_(layout), blocks_(blocks) {
    __shared__ Pack<int, 4> slots[kMostBlockCols / 4];
    static_assert(kMostBlockCols / 4 == kBlockThreads);
    slots[threadIdx.x] = Pack<int, 4>::of(-1);
    __syncthreads();
    const int tabulated = min(blocks.end - blocks.begin, kLowBits + 1);
    for (int place = threadIdx.x; place < tabulated; place += kBlockThreads) {
      const int col = layout.block_cols[blocks.begin + place];
      atomicMax(&slots[0][0] + (col & kLowBits), (col & ~kLowBits) | place);
    }
    __syncthreads();
    slots_ = &slots[0][0];
  }

  template <class Index>
  __device__ int entry_of(Index index) const {
    if (static_cast<uint64_t>(int64_t{index}) >= layout_.cols) return -1;
    const int col = static_cast<int>(index >> layout_.log_size);
    const int slot = slots_[col & kLowBits];
    const int place = (slot ^ col) & ~kLowBits ? searched(col) : slot & kLowBits;
    return place * layout_.size() + static_cast<int>(index & (layout_.size() - 1));
  }

 private:
  static constexpr int kLowBits = kMostBlockCols - 1;

  __device__ int searched(int col) const {
    const int block = layout_.find(blocks_, col);
    return block < 0 ? -1 : block - blocks_.begin;
  }

  LayoutView layout_;
  LayoutView::Entries blocks_;
  /// A block's column, with its place in the row instead of the low bits.
  const int* slots_;
};

template <class Word, class Index, class Columns>
__global__ void __launch_bounds__(kBlockThreads)
    gather_within_rows(LayoutView from, LayoutView to, const Index* __restrict__ index,
                       const Word* __restrict__ values, Word* __restrict__ out) {
  const StoredRow own(from, warp_row_index());
  const StoredRow named(to, warp_row_index());
  const Columns table(to, named.blocks);
  const int real = static_cast<int>(own.real);
  const int stored = static_cast<int>(own.stored);
#pragma unroll 2
  for (int entry = own.pack_start<4>(0); entry < stored; entry += 4 * kWarpSize) {
    const auto cols = own.pack<4>(index, entry);
    Pack<Word, 4> words;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int source = entry + n < real ? table.entry_of(cols[n]) : -1;
      words[n] = source < 0 ? 0 : values[named.offset(source)];
    }
    own.pack<4>(out, entry) = words;
  }
}

template <class Stored, class Index, class Columns>
__global__ void __launch_bounds__(kBlockThreads, 4)
    scatter_within_rows(LayoutView from, LayoutView to, const Index* index, const Stored* values,
                        Stored* out) {
  constexpr int kStep = 4 * kWarpSize;
  __shared__ Pack<float, 4> windows[kWarpsPerBlock][kWindow / 4];
  Pack<float, 4>* window = windows[threadIdx.x / kWarpSize];
  const StoredRow own(from, warp_row_index());
  const int real = static_cast<int>(own.real);
  const int first = own.pack_start<4>(0);

  // Each pack is on its way while the one before it is added, or while the table is built.
  Pack<Index, 4> next_cols;
  Pack<Stored, 4> next_terms;
  const auto fetch = [&](int entry) {
    if (entry >= real) return;
    next_cols = own.pack<4>(index, entry);
    next_terms = own.pack<4>(values, entry);
  };
  fetch(first);
  for (int entry = first + kStep; entry < min(real, kWindow); entry += kStep) {
    tile::prefetch_to_l2(index + own.offset(entry));
    tile::prefetch_to_l2(values + own.offset(entry));
  }
  const StoredRow named(to, warp_row_index());
  const Columns table(to, named.blocks);

  for (int start = 0; start < named.stored; start += kWindow) {
    if (start > 0) fetch(first);
    const int length = min(static_cast<int>(named.stored) - start, kWindow);
    for (int slot = first; slot < length; slot += kStep) window[slot / 4] = Pack<float, 4>::of(0);
    __syncwarp();
    for (int entry = first; entry < real; entry += kStep) {
      Pack<int, 4> slots;
      for (int n = 0; n < 4; ++n) slots[n] = table.entry_of(next_cols[n]) - start;
      const auto terms = convert_pack<float>(next_terms);
      fetch(entry + kStep);
      // Adding a float in shared memory is a loop of attempts, but an exchange is one instruction.
      // Most terms find their slot empty. The others have displaced a sum, which they add back.
      Pack<float, 4> displaced;
      for (int n = 0; n < 4; ++n) {
        const bool counts =
            entry + n < real && static_cast<uint32_t>(slots[n]) < kWindow && terms[n] != 0;
        displaced[n] = counts ? atomicExch(&window[0][0] + slots[n], terms[n]) : 0;
      }
      for (int n = 0; n < 4; ++n) {
        if (displaced[n] != 0) atomicAdd(&window[0][0] + slots[n], displaced[n]);
      }
    }
    __syncwarp();
    for (int slot = first; slot < length; slot += kStep) {
      named.pack<4>(out, start + slot) = convert_pack<Stored>(window[slot / 4]);
    }
  }
}

}  // namespace blksprs::cuda
