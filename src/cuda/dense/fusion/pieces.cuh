// A thread's share of a row, and its loads and stores.
#pragma once

#include "cuda/dense/fusion/arguments.cuh"
#include "cuda/tile/rounding.cuh"

namespace blksprs::cuda {

/// A thread holds kPacks packs of kWidth neighbours. Rows are *ragged* if they may start and end
/// inside a pack.
template <int kPackWidth, int kPackCount, bool kRagged = false, Lanes kOwnLanes = Lanes::in_warp,
          int kBound = kBlockThreads>
struct RowTile {
  static constexpr int kWidth = kPackWidth;
  static constexpr int kPacks = kPackCount;
  static constexpr int kCount = kWidth * kPacks;
  static constexpr bool kIsRagged = kRagged;
  static constexpr Lanes kLanes = kOwnLanes;
  static constexpr int kMostThreads = kBound;
  static_assert(kCount <= 32);
};

/// The columns of a thread's elements, of which only some may be real.
template <class Tile>
class Piece {
 public:
  /// `first` may lie up to a pack before the row. `step` leads from pack to pack.
  __device__ Piece(i64 first, int step, i64 width)
      : first_(first),
        step_(step),
        left_(static_cast<int>(min(max(width - first, i64{0}), i64{1} << 30))) {
    if constexpr (Tile::kIsRagged) {
#pragma unroll
      for (int pack = 0; pack < Tile::kPacks; ++pack)
        real_ |= ((1U << min(max(left_ - pack * step, 0), Tile::kWidth)) - 1)
                 << pack * Tile::kWidth;
      if (first < 0) real_ &= ~0U << -first;
    }
  }

  __device__ i64 first() const { return first_; }
  __device__ bool is_past_the_end() const { return left_ == 0; }
  __device__ int distance(int n) const { return n / Tile::kWidth * step_ + n % Tile::kWidth; }
  __device__ bool is_real(int n) const {
    return Tile::kIsRagged ? real_ >> n & 1 : n / Tile::kWidth * step_ < left_;
  }
  __device__ bool is_whole(int pack) const {
    constexpr uint32_t kAll = (1U << Tile::kWidth) - 1;
    return Tile::kIsRagged ? (~real_ >> pack * Tile::kWidth & kAll) == 0
                           : is_real(pack * Tile::kWidth);
  }

  /// Calls `f(n, the element's address)` for each element, real or not.
  template <class E, class F>
  __device__ void walk(E* row, i64 stride, F f) const {
    E* at = row + first_ * stride;
#pragma unroll
    for (int n = 0; n < Tile::kCount; ++n) {
      f(n, at = tile::settled(at));
      at += ((n + 1) % Tile::kWidth == 0 ? step_ - Tile::kWidth + 1 : 1) * stride;
    }
  }

  /// An element is *loose* if it is real, but its pack is not whole.
  __device__ bool is_loose(int n) const { return is_real(n) && !is_whole(n / Tile::kWidth); }
  __device__ bool has_loose() const {
    constexpr uint32_t kAll = ~0U >> (32 - Tile::kCount);
    return Tile::kIsRagged && real_ != kAll && real_ != 0;
  }

 private:
  i64 first_;
  int step_;
  int left_;
  uint32_t real_ = 0;
};

template <class Tile>
constexpr int kTurningPacks = 5 * Tile::kMostThreads;

template <class Tile>
__device__ uint4* turning_room() {
  __shared__ uint4 room[kTurningPacks<Tile>];
  return room;
}

/// Holds a piece of a row of E as it was loaded, so that all loads are under way at once. Elements
/// that are not real are 0.
template <class Tile, class E, Access kAccess>
class Reader {
 public:
  __device__ Reader(const E* row, i64 stride) : row_(row), stride_(stride) {
    if constexpr (kAccess == Access::row) packs_[0][0] = *row;
  }

  __device__ const E* start() const { return row_; }

  __device__ void load(const Piece<Tile>& piece) {
    if constexpr (kAccess == Access::packed) {
      const E* const first = tile::settled(row_ + piece.first());
#pragma unroll
      for (int pack = 0; pack < Tile::kPacks; ++pack) {
        packs_[pack] = {};
        if (piece.is_whole(pack))
          packs_[pack] =
              *reinterpret_cast<const Units*>(first + piece.distance(pack * Tile::kWidth));
      }
      if (piece.has_loose()) load_loose(piece, first);
    } else if constexpr (kAccess != Access::row) {
      for (Units& pack : packs_) pack = {};
      piece.walk(row_, stride_, [&](int n, const E* at) { put(n, piece.is_real(n) ? *at : E{}); });
    }
  }

  /// For a transposed input. The block has loaded kRows rows with neighbouring threads in
  /// neighbouring rows. All its threads call this, and so get their own packs.
  template <int kRows>
  __device__ void turn() {
    constexpr int kLanes = Tile::kMostThreads / kRows;
    // Against bank conflicts, each row starts where the accesses to the one before it end.
    constexpr int kPadding = std::max<int>(std::max<int>(128 / kRows, 4), alignof(Units));
    constexpr int kPitch = kLanes * sizeof(packs_) + kPadding;
    static_assert(kRows * kPitch <= kTurningPacks<Tile> * sizeof(uint4));
    const auto cells_of = [](unsigned row) {
      return reinterpret_cast<Units*>(reinterpret_cast<char*>(turning_room<Tile>()) + row * kPitch);
    };
    const unsigned thread = threadIdx.y * kLanes + threadIdx.x;
    __syncthreads();  // the previous input has been read
#pragma unroll
    for (int pack = 0; pack < Tile::kPacks; ++pack)
      cells_of(thread % kRows)[thread / kRows + pack * kLanes] = packs_[pack];
    __syncthreads();
#pragma unroll
    for (int pack = 0; pack < Tile::kPacks; ++pack)
      packs_[pack] = cells_of(threadIdx.y)[threadIdx.x + pack * kLanes];
  }

  /// Asks L2 for the same piece of a row that lies `distance` further on.
  __device__ void prefetch(const Piece<Tile>& piece, i64 distance) const {
#pragma unroll
    for (int n = 0; n < Tile::kCount; n += Tile::kWidth) {
      if (distance != 0 && piece.is_real(n))
        tile::prefetch_to_l2(row_ + distance + piece.first() + piece.distance(n));
    }
  }

  template <class T>
  __device__ T get(int n) const {
    if constexpr (kAccess == Access::row) n = 0;
    const Unit unit = packs_[n / Tile::kWidth][n % Tile::kWidth / kInUnit];
    if constexpr (kInUnit == 1) {
      return convert<T>(unit);
    } else if constexpr (std::is_same_v<E, bf16>) {
      return convert<T>(__uint_as_float(n % 2 == 0 ? unit << 16 : unit & 0xFFFF0000));
    } else {
      const Bits bits = static_cast<Bits>(unit >> n % kInUnit * 8 * sizeof(E));
      E element;
      memcpy(&element, &bits, sizeof(E));
      return convert<T>(element);
    }
  }

 private:
  // Narrow elements share a register.
  static constexpr bool kShares = (kAccess == Access::packed || kAccess == Access::turned) &&
                                  sizeof(E) < 4 && Tile::kWidth * sizeof(E) >= 4;
  using Unit = std::conditional_t<kShares, u32, E>;
  using Bits = std::conditional_t<sizeof(E) == 2, u16, u8>;
  static constexpr int kInUnit = sizeof(Unit) / sizeof(E);
  using Units = Pack<Unit, Tile::kWidth / kInUnit>;

  __device__ void load_loose(const Piece<Tile>& piece, const E* first) {
#pragma unroll
    for (int pack = 0; pack < Tile::kPacks; ++pack) {
      const int start = pack * Tile::kWidth;
      if (piece.is_whole(pack)) continue;
      E loose[Tile::kWidth];  // all loads first, since the row's other threads wait for these
#pragma unroll
      for (int n = 0; n < Tile::kWidth; ++n)
        loose[n] = piece.is_real(start + n) ? first[piece.distance(start + n)] : E{};
#pragma unroll
      for (int n = 0; n < Tile::kWidth; ++n) put(start + n, loose[n]);
    }
  }

  __device__ void put(int n, E element) {
    Unit& unit = packs_[n / Tile::kWidth][n % Tile::kWidth / kInUnit];
    if constexpr (kShares) {
      Bits bits;
      memcpy(&bits, &element, sizeof(E));
      unit |= u32{bits} << n % kInUnit * 8 * sizeof(E);
    } else {
      unit = element;
    }
  }

  const E* row_;
  i64 stride_;
  Units packs_[Tile::kPacks];
};

/// Gathers a piece of values of type T, and stores them in a row of E.
template <class Tile, class E, Access kAccess, class T>
class Writer {
 public:
  __device__ Writer(E* row, i64 stride) : row_(row), stride_(stride) {}

  __device__ E* start() const { return row_; }
  __device__ T& operator[](int n) { return values_[n]; }

  __device__ void store(const Piece<Tile>& piece) const {
    if constexpr (kAccess == Access::packed) {
      E* const first = tile::settled(row_ + piece.first());
#pragma unroll
      for (int pack = 0; pack < Tile::kPacks; ++pack) {
        if (piece.is_whole(pack))
          store_rounded<Tile::kWidth>(first + piece.distance(pack * Tile::kWidth),
                                      values_ + pack * Tile::kWidth);
      }
      if (piece.has_loose()) {
#pragma unroll
        for (int n = 0; n < Tile::kCount; ++n) {
          if (piece.is_loose(n)) first[piece.distance(n)] = convert<E>(values_[n]);
        }
      }
    } else {
      piece.walk(row_, stride_, [&](int n, E* at) {
        if (piece.is_real(n)) *at = convert<E>(values_[n]);
      });
    }
  }

 private:
  E* row_;
  i64 stride_;
  T values_[Tile::kCount] = {};
};

}  // namespace blksprs::cuda
