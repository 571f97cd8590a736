// A warp's tile of a bias, or of its gradient, whose memory is padded to whole quarters of 8×8.
#pragma once

#include "cuda/attention/scores/lane_pairs.cuh"
#include "cuda/tile/shared_tile.cuh"

namespace blksprs::cuda {

/// Where this tile and the next lie. Each 16×16 part is inside one block.
template <int kCols>
class BiasQuarters {
  static_assert(kCols <= 64);

 public:
  enum Which { kThis = 0, kNext = 16 };

  /// Each lane looks up one quarter.
  template <class Pairs>
  __device__ BiasQuarters(const Pairs& pairs, const PairOffsets& offsets)
      : pitch_(offsets.pitch()) {
    const int lane = tile::lane_index();
    const int col = lane < kNext ? pairs.place().col : pairs.place().next_col;
    own_ =
        pairs.offset_of_part(offsets, col + lane / 4 % (kCols / 16) * 16, lane % 2, lane / 2 % 2);
  }

  /// The offset of the part that holds the quarter at (8 r, 8 c), or -1. All lanes must ask.
  __device__ int64_t part_of(Which which, int r, int c) const {
    return __shfl_sync(kAllLanes, own_, which + 2 * c + r);
  }
  /// In a tile by queries, the offset of the keys from 8 c on in a row, or -1.
  __device__ int64_t run_of(Which which, int row, int c) const {
    const int64_t part = part_of(which, row / 8, c);
    return part < 0 ? -1 : part + row * pitch_ + c % 2 * 8;
  }
  /// Bit 2 c + r says whether this tile's quarter is stored.
  __device__ uint32_t stored() const { return __ballot_sync(kAllLanes, own_ >= 0); }
  __device__ int64_t pitch() const { return pitch_; }

 private:
  int64_t pitch_;
  int64_t own_;
};

/// A warp's own shared memory, through which the bias of tiles by queries arrives a tile ahead.
/// It has the score's `bias_bytes` for each of 16 × kCols pairs.
template <int kCols>
class BiasStage {
 public:
  __device__ explicit BiasStage(uint32_t address) : address_(address) {}

  /// Calls `f(bias_at)`, where `bias_at(r, c)` is that of a value. For each tile of a row in turn.
  template <class Pairs, class Element, class F>
  __device__ void with_values(const Pairs& pairs, const PairOffsets& offsets, const Element* bias,
                              F f) {
    using Tile = tile::Accumulator<16, kCols>;
    const BiasQuarters<kCols> quarters(pairs, offsets);
    if (!is_filled_) fetch(quarters, quarters.kThis, bias);
    tile::await_warp_commits();
    f([&](int r, int c) {
      const uint32_t upper =
          address_of<Element>(Tile::row(0), c / 2) + Tile::first_col() * sizeof(Element);
      const auto pair = tile::shared_at<Pack<Element, 2>>(upper + r * 8 * kCols * sizeof(Element));
      return convert<float>(pair[c % 2]);
    });
    __syncwarp();  // every lane has read
    is_filled_ = pairs.place().next_col >= 0;
    if (is_filled_) fetch(quarters, quarters.kNext, bias);
  }

 private:
  /// Of eight keys, in a row.
  static constexpr int kRuns = kCols / 8;

  /// The runs of each row are permuted, so that rows fall into different banks.
  template <class Element>
  __device__ uint32_t address_of(int row, int c) const {
    return address_ + (row * kRuns + (c ^ row % kRuns)) * 8 * sizeof(Element);
  }

  template <class Quarters, class Element>
  __device__ void fetch(const Quarters& quarters, typename Quarters::Which which,
                        const Element* bias) const {
    const uint32_t lane = tile::lane_index();
#pragma unroll
    for (int first = 0; first < 16; first += kWarpSize / kRuns) {
      const int row = first + lane / kRuns;
      const int64_t offset = quarters.run_of(which, row, lane % kRuns);
#pragma unroll
      for (int n = 0; n < 8; n += 16 / sizeof(Element)) {
        tile::copy_async(address_of<Element>(row, lane % kRuns) + n * sizeof(Element),
                         bias + offset + n, offset >= 0);
      }
    }
    tile::commit_copies();
  }

  uint32_t address_;
  bool is_filled_ = false;
};

/// The bias of tiles by keys, for which shared memory has no room. L2 is asked a tile ahead.
struct DirectBias {
  template <int kCols, class Element, class F>
  __device__ void with_values(const LanePairs<PlanRows::keys, kCols>& pairs,
                              const PairOffsets& offsets, const Element* bias, F f) const {
    using Tile = tile::Accumulator<16, kCols>;
    using Quarters = BiasQuarters<kCols>;
    const Quarters quarters(pairs, offsets);
    const uint32_t stored = quarters.stored();
    const int64_t pitch = quarters.pitch();
#pragma unroll
    for (int first = 0; first < kCols; first += kWarpSize) {
      const int query = first + tile::lane_index();
      const int64_t part = quarters.part_of(Quarters::kNext, 0, query / 8);
      if (part >= 0) tile::prefetch_to_l2(bias + part + query % 16 * pitch);
    }
    const Element* parts[kCols / 16];
#pragma unroll
    for (int n = 0; n < kCols / 16; ++n)
      parts[n] = bias + quarters.part_of(Quarters::kThis, 0, 2 * n) + Tile::first_col() * pitch +
                 Tile::row(0);
    f([&](int r, int c) {
      const Element* at = parts[c / 4] + Tile::col_step(c % 4) * pitch + 8 * r;
      return convert<float>(stored >> (c / 2 * 2 + r) & 1 ? tile::load_constant(at) : Element{});
    });
  }
};

/// Calls `f(address, values)` for the stored runs of eight keys in a tile by queries. Memory is
/// slow for less, so the lanes of a row trade their pairs for whole runs.
template <int kCols, class Element, class F>
__device__ void for_each_run(const tile::Accumulator<16, kCols>& tile,
                             const BiasQuarters<kCols>& quarters, Element* data, F f) {
  using Pairs = Pack<std::conditional_t<sizeof(Element) == 2, uint32_t, uint64_t>, 4>;
#pragma unroll
  for (int first = 0; first < kCols / 8; first += 4) {
    const int run = first + tile::lane_index() % 4;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      Pack<Element, 8> values{};
#pragma unroll
      for (int c = 0; c < std::min(kCols / 4, 8); ++c)
        values[c] = convert<Element>(tile.values[r][2 * first + c]);
      Pairs pairs;
      memcpy(&pairs, &values, sizeof(pairs));
      tile::transpose_in_quad(pairs);
      memcpy(&values, &pairs, sizeof(pairs));
      const int64_t offset = quarters.run_of(quarters.kThis, tile.row(r), run);
      if (offset >= 0 && run < kCols / 8) f(data + offset, values);
    }
  }
}

}  // namespace blksprs::cuda
