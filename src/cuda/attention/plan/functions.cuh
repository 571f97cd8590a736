// What a planner's `Functions` are: a struct that functions.cpp writes for all the mask functions
// of a pattern, with a member type for each that has Words and
//   bool sees(at)             for one pair
//   IntegerBounds bound(at)   for a region
// `Functions::visit(view, words, f)` calls f with the one that the view names.
//
// The kernels here serve a function when it is made. A warp summarises one cell of a table; or it
// checks 64 queries, its lanes bounding a tile of 64 keys each and evaluating those in doubt.
#pragma once

#include "core/expr/bounds.cuh"
#include "cuda/attention/plan/pattern_program.cuh"
#include "cuda/expr/functions.cuh"
#include "cuda/expr/tables.cuh"
#include "cuda/expr/words.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

/// `batch` counts the heads too.
template <class Faults>
struct MaskPair : Faults {
  __device__ MaskPair(const FunctionView& of, uint32_t batch, int query, int key)
      : batch(batch / of.heads), head(batch % of.heads), query(query), key(key) {}

  i64 batch;
  i64 head;
  i64 query;
  i64 key;
};

struct MaskRegion {
  __device__ MaskRegion(const FunctionView& of, uint32_t batch, Rectangle at)
      : batch(IntegerBounds::of(batch / of.heads)),
        head(IntegerBounds::of(batch % of.heads)),
        query{at.query, at.query + at.queries - 1},
        key{at.key, at.key + at.keys - 1} {}

  IntegerBounds batch;
  IntegerBounds head;
  IntegerBounds query;
  IntegerBounds key;
  bool may_fault = false;
};

template <bool, int kAxes>
__device__ IntegerBounds locate(MaskRegion& at, const IntegerBounds (&index)[kAxes],
                                const i64 (&extents)[kAxes]) {
  OffsetBounds place{at.may_fault};
#pragma unroll
  for (int axis = 0; axis < kAxes; ++axis) place.add_axis(index[axis], extents[axis]);
  return place.offset;
}

__device__ inline void check_divisor(MaskRegion& at, IntegerBounds divisor) {
  at.may_fault |= divisor.holds(0);
}

/// With its first words in registers.
template <class Function>
__device__ Function function_at(const uint64_t* words) {
  Function function{{words}};
#pragma unroll
  for (int n = 0; n < Function::kNearWords; ++n) function.near[n] = tile::load_constant(words + n);
  return function;
}

/// As a PatternProgram asks.
template <class Functions>
struct FunctionTerms {
  __device__ static Coverage coverage(const FunctionView& view, const uint64_t* words,
                                      uint32_t batch, Rectangle at) {
    MaskRegion region(view, batch, at);
    IntegerBounds sees{};
    Functions::visit(view, words, [&](const auto& function) { sees = function.bound(region); });
    return {sees.most != 0, sees.least != 0};
  }

  __device__ static uint64_t bits(const FunctionView& view, const uint64_t* words, uint32_t batch,
                                  Rectangle line) {
    uint64_t bits = 0;
    Functions::visit(view, words, [&](const auto& function) {
      const auto sees = [&](int query, int key) {
        MaskPair<Unchecked> pair(view, batch, query, key);
        return function.sees(pair);
      };
      // Apart, each direction does the other's work only once.
      bits = line.queries > 1
                 ? bits_where(line, [&](int query, int) { return sees(query, line.key); })
                 : bits_where(line, [&](int, int key) { return sees(line.query, key); });
    });
    return bits;
  }
};

/// T is double or int64_t.
template <class T>
__global__ void plan_summarise_table(Values table, int64_t elements, void* summary) {
  await_last_kernel();
  const int64_t cell = item_index() / kWarpSize;
  if (cell >= TableSummary::first_cell(elements, TableSummary::kLevels)) return;
  int level = 0;
  while (cell >= TableSummary::first_cell(elements, level + 1)) ++level;
  const int64_t size = TableSummary::cell_size(level);
  const int64_t first = (cell - TableSummary::first_cell(elements, level)) * size;
  const int64_t last = min(first + size, elements) - 1;
  Bounds<T> all;
  table.with_pointer([&](const auto* values) {
    all = Bounds<T>::of(convert<T>(values[last]));
#pragma unroll 8
    for (int64_t n = first + tile::lane_index(); n < last; n += kWarpSize)
      all = all | Bounds<T>::of(convert<T>(values[n]));
  });
  all = {reduce_lanes(all.least, Smaller()), reduce_lanes(all.most, Larger())};
  if (tile::lane_index() == 0) static_cast<Bounds<T>*>(summary)[cell] = all;
}

template <class Functions>
__global__ void plan_check_lookups(FunctionView view, const uint64_t* words, int64_t batches,
                                   int queries, int keys, FaultChannel faults) {
  constexpr int kSide = 64;
  const int64_t strip = item_index() / kWarpSize;
  const int64_t strips = ceil_div(queries, kSide);
  if (strip >= batches * strips) return;
  const int top = strip % strips * kSide;
  for (int left = tile::lane_index() * kSide; left < keys; left += kWarpSize * kSide) {
    const Rectangle at{top, left, min(kSide, queries - top), min(kSide, keys - left)};
    MaskRegion region(view, strip / strips, at);
    Functions::visit(view, words, [&](const auto& function) {
      function.bound(region);
      for (int n = 0; region.may_fault && n < at.queries * at.keys; ++n) {
        MaskPair<Checked> pair(view, strip / strips, top + n / at.keys, left + n % at.keys);
        function.sees(pair);
        if (pair.has_fault()) return pair.report_to(faults);
      }
    });
  }
}

}  // namespace blksprs::cuda
