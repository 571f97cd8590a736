// A pattern's expression in postfix order, and its value on the GPU: for a tile, or for 64 pairs.
#pragma once

#include "core/pattern/neighborhood.cuh"
#include "cuda/sparse/layout_view.cuh"
#include "cuda/tile/batch_offsets.cuh"

namespace blksprs::cuda {

/// Of the queries or keys in a tile, or on the next two levels in a run of 32 or 1,024 tiles.
struct IdRange {
  /// The planner judges runs only where there are more than four.
  static constexpr int levels_for(int tiles) { return tiles <= 128 ? 1 : tiles <= 4096 ? 2 : 3; }

  int64_t least;
  int64_t most;
};

/// A mask function: which member of the planner's `Functions` it is, and its words, which follow
/// the steps.
struct FunctionView {
  int member = 0;
  uint32_t heads = 1;
  int first_word = 0;
};

/// A SelectedTerm.
struct SelectionView {
  /// A bit for each of up to 64 keys, for a row counted over the batch.
  __device__ uint64_t bits(int64_t row, int key, int keys) const {
    // As unsigned numbers, the filling comes last.
    const auto* own = reinterpret_cast<const uint32_t*>(blocks) + row * count;
    int low = 0;
    for (int high = count; low < high;) {
      const int middle = (low + high) / 2;
      if (own[middle] < static_cast<uint32_t>(key / block_size)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    uint64_t found = 0;
    for (; low < count && int64_t{own[low]} * block_size < key + keys; ++low) {
      const int64_t first = int64_t{own[low]} * block_size - key;
      found |= bit_range(first, first + block_size);
    }
    return found;
  }

  const int32_t* blocks = nullptr;
  int count = 0;
  int block_size = 0;
};

/// A term, with the fields of its kind, or an operator.
struct PatternStep {
  enum Kind {
    kBand,
    kSegments,
    kLayout,
    kFlags,
    kBitmap,
    kFunction,
    kSelected,
    kNeighborhood,
    kInside,  ///< the key lies below the sequence's length
    kNot,
    kAnd,
    kOr
  };

  __device__ int64_t length(uint32_t index) const {
    return lengths != nullptr ? lengths[sequence(index)] : 0;
  }

  Kind kind;
  /// From the pattern's batch index to the term's.
  BatchOffsets batch{};
  /// Of the term.
  int64_t queries = 0;
  int64_t keys = 0;
  /// The term's query for the pattern's query 0, to which the sequence's length is added if there
  /// are lengths. Queries before the term's first see nothing.
  int first_query = 0;
  const int64_t* lengths = nullptr;
  BatchOffsets sequence{};

  BandTerm band{};
  const int64_t* query_ids = nullptr;
  const int64_t* key_ids = nullptr;
  const IdRange* query_ranges = nullptr;  ///< [batch, levels, tile rows]; null if there are lengths
  const IdRange* key_ranges = nullptr;    ///< [batch, levels, tile cols]
  LayoutView layout{};
  LayoutView transposed{};  ///< may be empty
  const uint8_t* flags = nullptr;
  const uint64_t* words = nullptr;
  int log_size = 0;                 ///< of the squares that a bitmap has a bit for
  const MaskCell* cells = nullptr;  ///< may be null
  FunctionView function{};
  SelectionView selection{};
  NeighborhoodTerm neighborhood{};
};

/// Pairs from (query, key) on, all inside the pattern.
struct Rectangle {
  int query;
  int key;
  int queries;
  int keys;
};

/// If `some` is false no pair of a tile is visible, and if `all` is true each one is.
struct Coverage {
  __device__ Coverage operator~() const { return {!all, !some}; }
  __device__ Coverage operator&(Coverage other) const {
    return {some && other.some, all && other.all};
  }
  __device__ Coverage operator|(Coverage other) const {
    return {some || other.some, all || other.all};
  }

  bool some;
  bool all;
};

// A term's value with `count` more queries before it, which see nothing.
__device__ inline Coverage after_blind(Coverage rest, int count) {
  return {rest.some, rest.all && count == 0};
}
__device__ inline uint64_t after_blind(uint64_t rest, int count) { return rest << count; }

/// A bit for each of up to 64 pairs in one row or one column.
template <class Sees>
__device__ uint64_t bits_where(Rectangle line, Sees sees) {
  const int down = line.queries > 1;
  uint64_t bits = 0;
#pragma unroll 8
  for (int n = 0; n < line.queries * line.keys; ++n)
    bits |= uint64_t{sees(line.query + n * down, line.key + n * (1 - down))} << n;
  return bits;
}

/// A bit for each of eight flags.
__device__ inline uint32_t bits_of(uint2 eight) {
  const uint64_t ones = __vsetne4(eight.x, 0) | uint64_t{__vsetne4(eight.y, 0)} << 32;
  return ones * 0x0102040810204080 >> 56;  // the product gathers them in its top byte
}

/// The same for up to 64.
__device__ inline uint64_t packed(const uint8_t* flags, int stride, int count) {
  uint64_t bits = 0;
  if (stride == 1 && count % 8 == 0 && reinterpret_cast<uintptr_t>(flags) % 8 == 0) {
    for (int n = 0; n < count; n += 8)
      bits |= uint64_t{bits_of(*reinterpret_cast<const uint2*>(flags + n))} << n;
    return bits;
  }
#pragma unroll 8
  for (int n = 0; n < count; ++n) bits |= uint64_t{flags[n * stride] != 0} << n;
  return bits;
}

/// `Functions` are the FunctionTerms of functions.cuh.
class PatternProgram {
 public:
  PatternProgram(const PatternStep* steps, int count, TileShape shape, TileShape grid)
      : steps_(steps), count_(count), shape_(shape), grid_(grid) {}

  /// For the part of a tile, or of a run of tiles, that lies inside the pattern.
  template <class Functions>
  __device__ Coverage coverage(uint32_t batch, Rectangle tile) const {
    const bool is_run = tile.queries > shape_.rows || tile.keys > shape_.cols;
    return evaluate<Coverage>(batch, tile, [&](const PatternStep& term, int64_t own, Rectangle at) {
      if (term.kind == PatternStep::kBand) return band_coverage(term.band, at);
      if (term.kind == PatternStep::kInside) {
        const int64_t length = term.length(batch);
        return Coverage{at.key < length, at.key + at.keys <= length};
      }
      if (term.kind == PatternStep::kFunction)
        return Functions::coverage(term.function, words(), own, at);
      if (term.kind == PatternStep::kSelected) return Coverage{true, false};
      if (term.kind == PatternStep::kNeighborhood) return box_coverage(term.neighborhood, at);
      if (term.kind == PatternStep::kSegments) {
        return id_coverage(
            term.query_ranges == nullptr
                ? range_of(term.query_ids + own * term.queries + at.query, at.queries)
                : range_of(term.query_ranges, own, grid_.rows, shape_.rows, tile.query,
                           tile.queries),
            range_of(term.key_ranges, own, grid_.cols, shape_.cols, tile.key, tile.keys));
      }
      if (term.transposed.offsets != nullptr)
        return block_coverage(term.transposed, own, {at.key, at.query, at.keys, at.queries});
      if (is_run && (term.kind == PatternStep::kBitmap || tile.queries > shape_.rows))
        return Coverage{true, false};  // its tiles are as soon judged
      if (term.kind == PatternStep::kBitmap)
        return term.cells != nullptr ? cell_coverage(term, own, at) : bit_coverage(term, own, at);
      const Coverage blocks = block_coverage(term.layout, own, at);
      return Coverage{blocks.some, blocks.all && term.kind == PatternStep::kLayout};
    });
  }

  /// A bit for each of up to 64 pairs in one row or one column. Bits beyond them are unspecified.
  template <class Functions>
  __device__ uint64_t bits(uint32_t batch, Rectangle line) const {
    return evaluate<uint64_t>(batch, line, [&](const PatternStep& term, int64_t own, Rectangle at) {
      switch (term.kind) {
        case PatternStep::kBand:
          if (term.band.step == 1) return band_bits(term.band, at);
          return bits_where(at, [band = term.band](int i, int j) {
            return j - i >= band.lowest && j - i <= band.highest &&
                   (j - i) % static_cast<int>(band.step) == 0;
          });
        case PatternStep::kSegments:
          return bits_where(at, [of_queries = term.query_ids + own * term.queries,
                                 of_keys = term.key_ids + own * term.keys](int i, int j) {
            return of_queries[i] >= 0 && of_queries[i] == of_keys[j];
          });
        case PatternStep::kBitmap: {
          const auto from = [&](int i, int j) {
            const int col = j >> term.log_size;
            return row_of_bits(term, own, i >> term.log_size)[col / 64] >> col % 64;
          };
          if (at.queries == 1 && term.log_size == 0 && at.key % 64 + at.keys <= 64)
            return from(at.query, at.key);
          return bits_where(at, [&](int i, int j) { return (from(i, j) & 1) != 0; });
        }
        case PatternStep::kInside:
          return bits_where(at, [length = term.length(batch)](int, int j) { return j < length; });
        case PatternStep::kFunction: return Functions::bits(term.function, words(), own, at);
        case PatternStep::kSelected:
        case PatternStep::kNeighborhood: return bits_by_rows(term, own, at);
        default: return block_bits(term, own, at);
      }
    });
  }

 private:
  /// The longer operand comes first, so the stack grows with the logarithm of the steps.
  static constexpr int kDeepest = 32;

  __device__ const uint64_t* words() const {
    return reinterpret_cast<const uint64_t*>(steps_ + count_);
  }

  template <class Value, class OfTerm>
  __device__ Value evaluate(uint32_t batch, Rectangle at, OfTerm of_term) const {
    Value stack[kDeepest];
    int top = -1;
    for (const PatternStep* step = steps_; step < steps_ + count_; ++step) {
      if (step->kind == PatternStep::kNot) {
        stack[top] = ~stack[top];
      } else if (step->kind == PatternStep::kAnd || step->kind == PatternStep::kOr) {
        const Value right = stack[top--];
        stack[top] = step->kind == PatternStep::kAnd ? stack[top] & right : stack[top] | right;
      } else {
        const int query = at.query + step->first_query + static_cast<int>(step->length(batch));
        const int blind = max(-query, 0);
        const Rectangle rest{query + blind, at.key, at.queries - blind, at.keys};
        stack[++top] = rest.queries > 0
                           ? after_blind(of_term(*step, step->batch(batch), rest), blind)
                           : Value{};
      }
    }
    return stack[0];
  }

  __device__ static Coverage band_coverage(const BandTerm& band, Rectangle at) {
    const int64_t least = at.key - (at.query + at.queries - 1);
    const int64_t most = at.key + at.keys - 1 - at.query;
    const int64_t low = max(least, band.lowest);
    const int64_t high = min(most, band.highest);
    if (band.step == 1) return {low <= high, low == least && high == most};
    return {high - (high % band.step + band.step) % band.step >= low, false};
  }

  __device__ static uint64_t band_bits(const BandTerm& band, Rectangle line) {
    const int64_t distance = line.key - line.query;
    return line.queries > 1 ? bit_range(distance - band.highest, distance - band.lowest + 1)
                            : bit_range(band.lowest - distance, band.highest - distance + 1);
  }

  /// For terms that find a query's keys.
  __device__ __attribute__((noinline)) static uint64_t bits_by_rows(const PatternStep& term,
                                                                    int64_t batch, Rectangle line) {
    uint64_t bits = 0;
#pragma unroll 1
    for (int n = 0; n < line.queries; ++n) {
      const int query = line.query + n;
      const uint64_t row =
          term.kind == PatternStep::kSelected
              ? term.selection.bits(batch * term.queries + query, line.key, line.keys)
              : term.neighborhood.bits(query, line.key, line.keys);
      bits |= (row & bit_range(0, line.keys)) << n;
    }
    return bits;
  }

  __device__ __attribute__((noinline)) static Coverage box_coverage(const NeighborhoodTerm& term,
                                                                    Rectangle at) {
    const auto [some, all] =
        term.coverage(term.ranges_of(at.query, at.queries), term.ranges_of(at.key, at.keys));
    return {some, all};
  }

  __device__ static Coverage id_coverage(IdRange queries, IdRange keys) {
    const bool some =
        max(max(queries.least, keys.least), int64_t{0}) <= min(queries.most, keys.most);
    return {some, some && min(queries.least, keys.least) == max(queries.most, keys.most)};
  }

  __device__ static Coverage block_coverage(const LayoutView& layout, int64_t batch, Rectangle at) {
    const int first_col = at.key >> layout.log_size;
    const int cols = ((at.key + at.keys - 1) >> layout.log_size) - first_col + 1;
    Coverage coverage{false, true};
    for (int row = at.query >> layout.log_size; row << layout.log_size < at.query + at.queries;
         ++row) {
      const LayoutView::Entries rest = layout.from_col(layout.row(batch, row), first_col);
      const int count = rest.end - rest.begin;
      coverage.some |= count > 0 && layout.block_cols[rest.begin] < first_col + cols;
      coverage.all &= count >= cols && layout.block_cols[rest.begin + cols - 1] < first_col + cols;
    }
    return coverage;
  }

  /// Block by block, for a layout or for flags.
  __device__ static uint64_t block_bits(const PatternStep& term, int64_t batch, Rectangle line) {
    const LayoutView& layout = term.layout;
    const int size = layout.size();
    const int down = line.queries > 1;
    uint64_t bits = 0;
    for (int n = 0, count = 0; n < line.queries * line.keys; n += count) {
      const int i = line.query + n * down;
      const int j = line.key + n * (1 - down);
      count = min(size - ((down ? i : j) & (size - 1)), line.queries * line.keys - n);
      const int64_t offset = layout.offset_of(batch, i, j);
      if (offset < 0) continue;
      bits |=
          (term.kind == PatternStep::kLayout ? ~uint64_t{0} >> (64 - count)
                                             : packed(term.flags + offset, down ? size : 1, count))
          << n;
    }
    return bits;
  }

  __device__ static const uint64_t* row_of_bits(const PatternStep& term, int64_t batch, int row) {
    const auto squares = [&](int64_t length) { return ((length - 1) >> term.log_size) + 1; };
    return term.words + (batch * squares(term.queries) + row) * ceil_div(squares(term.keys), 64);
  }

  __device__ static Coverage bit_coverage(const PatternStep& term, int64_t batch, Rectangle at) {
    const int first = at.key >> term.log_size;
    const int last = (at.key + at.keys - 1) >> term.log_size;
    Coverage coverage{false, true};
    for (int row = at.query >> term.log_size; row << term.log_size < at.query + at.queries; ++row) {
      for (int word = first / 64; word <= last / 64; ++word) {
        const uint64_t inside = (~uint64_t{0} << max(first - 64 * word, 0)) &
                                (~uint64_t{0} >> max(64 * word + 63 - last, 0));
        const uint64_t bits = row_of_bits(term, batch, row)[word] & inside;
        coverage = {coverage.some || bits != 0, coverage.all && bits == inside};
      }
    }
    return coverage;
  }

  __device__ static Coverage cell_coverage(const PatternStep& term, int64_t batch, Rectangle at) {
    constexpr int kSide = MaskCell::kSide;
    const int64_t cols = ceil_div(term.keys, kSide);
    const MaskCell* cells = term.cells + batch * ceil_div(term.queries, kSide) * cols;
    Coverage coverage{false, true};
    for (int row = at.query / kSide; row * kSide < at.query + at.queries; ++row) {
      for (int col = at.key / kSide; col * kSide < at.key + at.keys; ++col) {
        const MaskCell cell = cells[row * cols + col];
        coverage = {coverage.some || cell.some, coverage.all && cell.all};
      }
    }
    return coverage;
  }

  __device__ static IdRange range_of(const int64_t* ids, int count) {
    IdRange range{ids[0], ids[0]};
    for (int n = 1; n < count; ++n) range = {min(range.least, ids[n]), max(range.most, ids[n])};
    return range;
  }

  /// For a tile or a run of them, which starts at `first` and has `count` queries or keys.
  __device__ static IdRange range_of(const IdRange* ranges, int64_t batch, int tiles, int side,
                                     int first, int count) {
    const int level = count <= side ? 0 : count <= side * kWarpSize ? 1 : 2;
    return ranges[(batch * IdRange::levels_for(tiles) + level) * tiles +
                  first / (side << 5 * level)];
  }

  const PatternStep* steps_;
  int count_;
  TileShape shape_;  // in queries × keys
  TileShape grid_;   // in tiles
};

}  // namespace blksprs::cuda
