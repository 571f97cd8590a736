// What the kernels for selections are passed. docs/kernels.md describes how they work together.
//
// A *pack* is a run of heads that share their keys and their selection. An *entry* is one block of
// one query. A *unit* is a stretch of one pack's queries, and a *round* the units of one launch.
#pragma once

#include "cuda/attention/arguments.cuh"
#include "cuda/attention/head_sizes.cuh"
#include "cuda/attention/plan/pattern_program.cuh"
#include "cuda/runtime/compiler/architecture.cuh"
#include "cuda/tile/batch_offsets.cuh"

namespace blksprs::cuda {

/// As SelectionKernels::sorted.
template <class Index = void>
struct Sorting {
  const Index* blocks;
  int64_t rows;
  int given;
  int block_count;
  int32_t* sorted;
  int count;
  FaultChannel faults;
  const char* op;
};

/// The entries of all packs. Those that are negative show nothing.
struct Entries {
  /// Where a query's entries start.
  __device__ int64_t first_of(uint32_t pack, int query) const {
    return (batch(pack) * rows_per_batch + first_query + query) * count.value();
  }
  constexpr int mask_words() const { return static_cast<int>(ceil_div(block_size.value(), 64)); }

  const int32_t* blocks;
  /// A bit for each key of each entry. If it is null, all of a block's keys are visible.
  const uint64_t* masks;
  BatchOffsets batch;
  int64_t rows_per_batch;
  int first_query;
  Divisor count;
  Divisor block_size;
  /// Of a pack.
  Divisor heads;
  uint32_t packs;
  int queries;
  int keys;
};

/// The entries of one unit that have one block.
struct alignas(16) Bin {
  uint32_t size;
  /// In the unit's list.
  uint32_t begin;
  /// Among the unit's.
  uint32_t first_task;
  uint32_t filled;
};

/// Some of a bin's rows, of which each of its entries has one for each head.
struct alignas(16) BinTask {
  int block;
  uint32_t begin;
  uint32_t first_row;
  /// 0 if there is no such task.
  int rows;
};

/// How the entries are cut into units, and each unit's entries by their block.
struct Units {
  /// Entries, in `selection_tally`.
  static constexpr int kTalliedByThread = 16;

  constexpr uint32_t entries_per_unit() const { return stretch.value() * entries.count.value(); }
  constexpr uint32_t total() const { return entries.packs * stretches.value(); }
  __device__ uint32_t pack_of(uint32_t unit) const { return unit / stretches; }
  __device__ int first_query_of(uint32_t unit) const { return unit % stretches * stretch.value(); }
  __device__ uint32_t tasks_of(const Bin& bin) const {
    return (bin.size * entries.heads.value() + task_rows.value() - 1) / task_rows;
  }

  Entries entries;
  /// The queries of a unit, and the units of a pack.
  Divisor stretch;
  Divisor stretches;
  uint32_t block_count;
  /// 0 if tasks go by queries.
  uint32_t tasks_per_unit = 0;
  Divisor task_rows{};
  // For each unit. They are null where nothing goes by blocks.
  Bin* bins = nullptr;
  /// Entries, counted from the unit's first.
  int32_t* lists = nullptr;
  BinTask* tasks = nullptr;
};

/// Rows that tasks leave for a merge, in the element type. Each 32 columns lie as a quad holds
/// them: the eight of its first lane, then those of the second, and so on.
template <class T = void>
struct Shares {
  static constexpr int kGrain = 32;

  /// For a column that is a multiple of 8.
  __device__ T* at(uint32_t row, uint32_t col) const {
    return data + uint64_t{row & ~are_paired} * width +
           ((row & are_paired) + (col / kGrain << are_paired)) * kGrain + col % kGrain;
  }

  T* data;
  uint32_t width;
  /// 1 if each two rows take turns, 32 columns at a time. Neighbouring heads then write whole lines
  /// of L2 together.
  uint32_t are_paired = 0;
};

template <class T = void>
struct Round : Units {
  constexpr bool is_by_keys() const { return tasks_per_unit > 0; }
  /// The shares that each of a query's heads gets.
  constexpr uint32_t slots() const {
    return (is_by_keys() ? entries.count.value() : 1) * parts.value();
  }
  /// A unit leaves shares of dK and dV in blocks, one for each task or entry.
  constexpr uint32_t key_blocks() const {
    return is_by_keys() ? tasks_per_unit : entries_per_unit();
  }

  uint32_t first_unit;
  uint32_t unit_count;
  /// Into how many tasks a block's keys are cut, or else a query's.
  Divisor parts;
  /// Of O or dQ: [units, stretch, slots, heads].
  Shares<T> of_queries;
  /// For each share of O, a shift in powers of 2, and the total of the weights under it.
  float2* softmaxes;
  /// Of dK beside dV: [units, key_blocks, block size].
  Shares<T> of_keys;
};

/// Where the shares of O or dQ are added up.
template <class T = void>
struct QueryMerge {
  MatrixStack<T> target;
  /// Whether it holds the result of another part of the pattern.
  bool has_earlier;
  /// On each share.
  float factor;
  /// Null for dQ.
  float* log_sum_exp;
  const float* sinks;
  float largest_trusted;
  uint32_t* needs_redo;
};

/// The same for dK and dV. A round has whole heads of k, or a part of one.
template <class T = void>
struct KeyMerge {
  MatrixStack<T> dk;
  MatrixStack<T> dv;
  bool has_earlier;
  float dk_factor;
  float dv_factor;
  uint32_t units_per_head;
  /// What earlier rounds have summed for the same head.
  float* carried;
  uint32_t* needs_redo;
};

/// A pattern without a plan.
struct WholePattern {
  PatternProgram program;
  BatchOffsets batch;
};

/// What a block of forward.cuh or backward.cuh holds. Head sizes are multiples of 64.
struct SelectedTiling {
  constexpr int threads() const { return 2 * tile.rows; }
  /// How many columns of O, dQ, dK or dV stay in registers. The grid's layers take the others.
  constexpr int summed(int columns) const {
    const int most = is_backward || element_bytes > 2 ? 128 : 256;
    return static_cast<int>(round_up(ceil_div(columns, ceil_div(columns, most)), 64));
  }
  constexpr int layers() const {
    const auto of = [&](int columns) {
      return static_cast<int>(ceil_div(columns, summed(columns)));
    };
    return std::max(of(head.value_size), is_backward ? of(head.size) : 1);
  }

  /// Q, and in backward dO.
  constexpr int query_bytes() const {
    return bytes_of(tile.rows, head.size) +
           (is_backward ? bytes_of(tile.rows, head.value_size) : 0);
  }
  constexpr int value_cols() const {
    return is_backward ? head.value_size : summed(head.value_size);
  }
  constexpr int key_bytes() const {
    return bytes_of(tile.cols, head.size) + bytes_of(tile.cols, value_cols());
  }
  constexpr int bytes(int stages) const {
    return (by_keys ? key_bytes() + stages * query_bytes() : query_bytes() + stages * key_bytes()) +
           (is_backward ? 2 * bytes_of(tile.rows, tile.cols) : 0);
  }
  /// Whether each warp takes its rows of Q into registers. Warps then never wait for each other,
  /// and the next rows can arrive in the same place, which leaves room for more warps.
  constexpr bool holds_rows() const {
    return by_keys && !is_backward && is_plain && element_bytes == 2 && head.larger() <= 128;
  }
  /// Gathering keys is bound by how many are on their way.
  constexpr int stages(Limits limits) const {
    if (holds_rows()) return 1;
    return !by_keys && limits.blocks_that_fit(bytes(3)) * threads() >= 256 ? 3 : 2;
  }
  constexpr Footprint footprint(Limits limits) const {
    const int registers = holds_rows()                       ? 128
                          : is_backward || element_bytes > 2 ? 256
                                                             : (value_cols() + tile.cols) / 2 + 72;
    const int own = bytes(stages(limits));
    return {threads(),
            std::min(limits.blocks_that_fit(own), std::max(512 / registers, 2) * 128 / threads()),
            own};
  }

  constexpr int bytes_of(int rows, int cols) const {
    return rows * (cols * element_bytes + (element_bytes > 2 ? 16 : 0));
  }

  int element_bytes;
  HeadSizes head;
  /// In queries × keys. Backward's is square.
  TileShape tile;
  bool by_keys;
  bool is_backward;
  /// Whether a product stands for its score, and is scaled as it is exponentiated.
  bool is_plain;
};

}  // namespace blksprs::cuda
