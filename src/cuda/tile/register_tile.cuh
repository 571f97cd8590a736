// Tiles that a warp holds in registers, and the product of two tiles.
#pragma once

#include "cuda/tile/global_matrix.cuh"
#include "cuda/tile/ptx.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda::tile {

/// The side of a product that a fragment is for. The two order their quarters differently.
enum class Role { left, right };

struct Unset {};

/// A warp's tile of sums, laid out as tensor cores leave it. A lane has every eighth row and, in
/// each run of eight columns, two neighbours; the four lanes that share a row are a quad.
template <int kRows, int kCols, class Scalar = float>
struct Accumulator {
  static_assert(kRows % 16 == 0 && kCols % 16 == 0);
  static constexpr int kLaneRows = kRows / 8;
  static constexpr int kLaneCols = kCols / 4;

  __device__ Accumulator() : values{} {}
  __device__ explicit Accumulator(Unset) {}

  /// values[r][c] lies in row `row(r)` and column `first_col() + col_step(c)` of the tile.
  __device__ static int row(int r) { return 8 * r + lane_index() / 4; }
  __device__ static int first_col() { return 2 * (lane_index() % 4); }
  __device__ static constexpr int col_step(int c) { return 8 * (c / 2) + c % 2; }

  /// Calls `f(value, r, c)` on each of the lane's values.
  template <class F>
  __device__ void for_each(F f) {
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
#pragma unroll
      for (int c = 0; c < kLaneCols; ++c) f(values[r][c], r, c);
    }
  }

  __device__ void add(const Accumulator& other) {
    for_each([&](Scalar& value, int r, int c) { value += other.values[r][c]; });
  }

  __device__ void operator*=(Scalar factor) {
    for_each([&](Scalar& value, int, int) { value *= factor; });
  }

  Scalar values[kLaneRows][kLaneCols];
};

/// Calls `f(part, its first column)` for parts that are as many whole panels of 64 columns as
/// `kRoom` columns reach into.
template <int kRoom, int kFirst = 0, int kRows, int kCols, class F>
__device__ void in_parts(const Accumulator<kRows, kCols>& sums, F f) {
  constexpr int kPart = std::min<int>(round_up(kRoom, 64), kCols - kFirst);
  Accumulator<kRows, kPart> part(Unset{});
  part.for_each([&](float& x, int r, int c) { x = sums.values[r][kFirst / 4 + c]; });
  f(part, kFirst);
  if constexpr (kFirst + kPart < kCols) in_parts<kRoom, kFirst + kPart>(sums, f);
}

/// Zeroes all but the first rows and columns: padding must be zero even if a factor is not finite.
template <int kRows, int kCols, class Scalar>
__device__ void clear_outside(Accumulator<kRows, kCols, Scalar>& sums, int rows, int cols) {
  if (rows >= kRows && cols >= kCols) return;
  sums.for_each([&](Scalar& sum, int r, int c) {
    if (sums.row(r) >= rows || sums.first_col() + sums.col_step(c) >= cols) sum = 0;
  });
}

/// For a sum of products. A factor that is not finite spoils a whole row or column of that, so each
/// lane looks only at its first row and column.
template <int kRows, int kCols, class Scalar>
__device__ bool is_finite(const Accumulator<kRows, kCols, Scalar>& sums) {
  Scalar parts[2] = {};
#pragma unroll
  for (int c = 0; c < kCols / 4; ++c) parts[c % 2] += sums.values[0][c];
#pragma unroll
  for (int r = 1; r < kRows / 8; ++r) parts[r % 2] += sums.values[r][0];
  return __all_sync(kAllLanes, ::isfinite(parts[0] + parts[1]));
}

/// A warp's tile of f16 or bf16, ready to be the left side of a product.
template <class T, int kRows, int kCols>
struct RegisterTile {
  using Element = T;

  __device__ explicit RegisterTile(Unset) {}

  /// Rounds sums, whose layout is the same, so nothing moves between lanes.
  __device__ explicit RegisterTile(const Accumulator<kRows, kCols>& sums) {
    for_each_fragment([&](Fragment& fragment, int row, int col) {
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const float* pair = &sums.values[row / 8 + quarter % 2][col / 4 + quarter / 2 * 2];
        fragment.quarters[quarter] = pack_pair<T>(pair[0], pair[1]);
      }
    });
  }

  /// Loads from a view of a shared tile.
  template <class View>
  __device__ explicit RegisterTile(const View& view) {
    for_each_fragment([&](Fragment& fragment, int row, int col) {
      fragment = view.template fragment<Role::left>(row, col);
    });
  }

  template <Role kRole>
  __device__ Fragment fragment(int row, int col) const {
    static_assert(kRole == Role::left);
    return fragments[row / 16][col / 16];
  }

  /// This lane's two neighbours in the 8×8 quarter at (8 r, 8 c).
  __device__ uint32_t& pair(int r, int c) {
    return fragments[r / 2][c / 2].quarters[r % 2 + c % 2 * 2];
  }
  __device__ uint32_t pair(int r, int c) const {
    return fragments[r / 2][c / 2].quarters[r % 2 + c % 2 * 2];
  }

  Fragment fragments[kRows / 16][kCols / 16];

 private:
  template <class F>
  __device__ void for_each_fragment(F f) {
#pragma unroll
    for (int m = 0; m < kRows / 16; ++m) {
#pragma unroll
      for (int n = 0; n < kCols / 16; ++n) f(fragments[m][n], 16 * m, 16 * n);
    }
  }
};

/// Calls `f(pair, r, c)` on this lane's pairs of neighbours in the top left 16 × kCols that lie
/// inside the matrix.
template <int kCols, class Pair, template <class> class Matrix, class T, class F>
__device__ void for_each_pair(const Matrix<T>& matrix, F f) {
  using Layout = Accumulator<16, kCols>;
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const GlobalMatrix<T> own = matrix.from(Layout::row(r), Layout::first_col());
#pragma unroll
    for (int c = 0; c < kCols / 8; ++c) {
      if (own.rows > 0 && 8 * c < own.cols) f(*reinterpret_cast<Pair*>(own.data + 8 * c), r, c);
    }
  }
}

/// A warp reads 16 rows, with zeros outside the matrix. Slower than through a shared tile.
template <int kCols, class T>
__device__ RegisterTile<T, 16, kCols> read_fragments(const GlobalMatrix<T>& source) {
  RegisterTile<T, 16, kCols> tile(Accumulator<16, kCols>{});
  for_each_pair<kCols, uint32_t>(source,
                                 [&](uint32_t pair, int r, int c) { tile.pair(r, c) = pair; });
  return tile;
}

/// The same, as a view that gives one fragment at a time.
template <class T>
struct GlobalView {
  using Element = T;

  template <Role kRole>
  __device__ Fragment fragment(int row, int col) const {
    return read_fragments<16>(matrix.from(row, col)).template fragment<kRole>(0, 0);
  }

  GlobalMatrix<T> matrix;
};

/// Word n of lane m becomes word m of lane n, among the four lanes of a row.
template <class Word>
__device__ void transpose_in_quad(Pack<Word, 4>& words) {
#pragma unroll
  for (int bit = 1; bit < 4; bit *= 2) {
    const bool is_upper = (lane_index() & bit) != 0;
#pragma unroll
    for (int low = 0; low < 4 - bit; low += 3 - bit) {
      const Word got = __shfl_xor_sync(kAllLanes, is_upper ? words[low] : words[low + bit], bit);
      words[low] = is_upper ? got : words[low];
      words[low + bit] = is_upper ? words[low + bit] : got;
    }
  }
}

/// A warp rounds 16 rows and writes them, likewise. The target is anything with a GlobalMatrix's
/// `from`.
template <Reuse kReuse = Reuse::likely, int kCols, template <class> class Matrix, class T,
          class Scalar>
__device__ void write_fragments(const Matrix<T>& target,
                                const Accumulator<16, kCols, Scalar>& sums) {
  if constexpr (sizeof(T) == 2 && kCols % 32 == 0) {
    // Memory is slow for pairs, so the lanes of a row trade theirs for runs of eight.
#pragma unroll
    for (int n = 0; n < kCols / 16; ++n) {
      const Scalar* own = &sums.values[n % 2][n / 2 * 8];
      Pack<uint32_t, 4> run;
      for (int c = 0; c < 4; ++c) run[c] = pack_pair<T>(own[2 * c], own[2 * c + 1]);
      transpose_in_quad(run);
      const GlobalMatrix<T> at = target.from(sums.row(n % 2), n / 2 * 32 + 4 * sums.first_col());
      const bool is_inside = at.rows > 0 && at.cols > 0;
      if constexpr (kReuse == Reuse::none) {
        store_streaming(at.data, {run[0], run[1], run[2], run[3]}, is_inside);
      } else if (is_inside) {
        *reinterpret_cast<Pack<uint32_t, 4>*>(at.data) = run;
      }
    }
    return;
  }
  using Pair = std::conditional_t<sizeof(T) == 2, uint32_t, Pack<T, 2>>;
  for_each_pair<kCols, Pair>(target, [&](Pair& pair, int r, int c) {
    const Scalar* own = &sums.values[r][2 * c];
    if constexpr (sizeof(T) == 2) {
      pair = pack_pair<T>(own[0], own[1]);
    } else {
      pair = {own[0], own[1]};
    }
  });
}

/// Or it adds them, atomically.
template <int kCols, class Scalar>
__device__ void add_fragments(const GlobalMatrix<Scalar>& target,
                              const Accumulator<16, kCols, Scalar>& sums) {
  for_each_pair<kCols, Scalar>(target, [&](Scalar& first, int r, int c) {
    add_pair(&first, sums.values[r][2 * c], sums.values[r][2 * c + 1]);
  });
}

/// sums += a bᵀ, for a [kRows, kDepth] and b [kCols, kDepth]. Each is anything with `fragment`: a
/// register tile, or a view of a shared one.
template <int kDepth, int kRows, int kCols, class Left, class Right>
__device__ void multiply(Accumulator<kRows, kCols>& sums, const Left& a, const Right& b) {
  using T = typename Left::Element;
  static_assert(std::is_same_v<T, typename Right::Element> && kDepth % 16 == 0);
#pragma unroll
  for (int k = 0; k < kDepth; k += 16) {
    Fragment left[kRows / 16];
#pragma unroll
    for (int m = 0; m < kRows / 16; ++m) left[m] = a.template fragment<Role::left>(16 * m, k);
#pragma unroll
    for (int n = 0; n < kCols / 16; ++n) {
      const Fragment right = b.template fragment<Role::right>(16 * n, k);
#pragma unroll
      for (int m = 0; m < kRows / 16; ++m) {
        float* upper = &sums.values[2 * m][4 * n];
        float* lower = &sums.values[2 * m + 1][4 * n];
        mma<T>(upper, lower, left[m], right.quarters[0], right.quarters[1]);
        mma<T>(upper + 2, lower + 2, left[m], right.quarters[2], right.quarters[3]);
      }
    }
  }
}

}  // namespace blksprs::cuda::tile
