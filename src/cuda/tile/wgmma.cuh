// Products by a warpgroup, which run while its warps go on. A product has 64 rows, and each warp
// holds 16 of them, laid out as for mma.sync.
#pragma once

#include "cuda/tile/hopper_ptx.cuh"
#include "cuda/tile/shared_tile.cuh"

namespace blksprs::cuda::tile {

/// How wgmma finds 16 of the depth of a shared tile.
template <bool kIsTransposed>
struct Descriptor {
  static constexpr int kTransposed = kIsTransposed;
  uint64_t bits;
};

template <class Tile, bool kTransposed>
__device__ Descriptor<kTransposed> operand(const TileView<Tile, kTransposed>& view, int depth,
                                           int first = 0) {
  constexpr uint32_t kSwizzle = Tile::kPitch == 128 ? 1 : Tile::kPitch == 64 ? 2 : 3;
  constexpr uint32_t kHigh = kSwizzle << 30 | 8 * Tile::kPitch / 16;  // to the next eight rows
  const uint32_t step = kTransposed ? Tile::offset(depth, first) : Tile::offset(first, depth);
  const uint32_t start = view.tile.corner(view.first_row, view.first_col) / 16;
  return {uint64_t{kHigh} << 32 | (start + (step / 16 + (Tile::kPanelBytes / 16 << 16)))};
}

template <class T, int kDepth>
__device__ const Fragment& operand(const RegisterTile<T, 16, kDepth>& tile, int depth) {
  return tile.fragments[0][depth / 16];
}

/// A warpgroup's 64 rows of a shared tile, as the left side of many products. Reading those from
/// shared memory can take longer than multiplying, so the first `kHeld` columns are in registers.
template <class Tile, int kHeld>
struct HeldRows {
  using Element = typename Tile::Element;

  __device__ explicit HeldRows(Unset) : rest(Tile(0).view()) {}
  /// For the `warp`-th 16 rows.
  __device__ HeldRows(Tile tile, int warp) : rest(tile.view(warp / 4 * kGroupRows)) {
    if constexpr (kHeld > 0) held = decltype(held)(tile.view(16 * warp));
  }

  RegisterTile<Element, 16, std::max(kHeld, 16)> held{Unset{}};
  TileView<Tile, false> rest;
};

// An asm statement must spell out each register, so macros write the twenty forms.
// clang-format off
#define BLKSPRS_SUMS_8(c) "+f"(d[0][c]), "+f"(d[0][c + 1]), "+f"(d[1][c]), "+f"(d[1][c + 1])
#define BLKSPRS_SUMS_16(c) BLKSPRS_SUMS_8(c), BLKSPRS_SUMS_8(c + 2)
#define BLKSPRS_SUMS_32(c) BLKSPRS_SUMS_16(c), BLKSPRS_SUMS_16(c + 4)
#define BLKSPRS_SUMS_64(c) BLKSPRS_SUMS_32(c), BLKSPRS_SUMS_32(c + 8)
#define BLKSPRS_SUMS_128(c) BLKSPRS_SUMS_64(c), BLKSPRS_SUMS_64(c + 16)
#define BLKSPRS_SUMS_256(c) BLKSPRS_SUMS_128(c), BLKSPRS_SUMS_128(c + 32)
#define BLKSPRS_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define BLKSPRS_NAMES_32 BLKSPRS_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define BLKSPRS_NAMES_64 BLKSPRS_NAMES_32 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define BLKSPRS_NAMES_128 BLKSPRS_NAMES_64 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define BLKSPRS_NAMES_256 BLKSPRS_NAMES_128 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define BLKSPRS_OPCODE(N, TYPE) \
  "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE " {" BLKSPRS_NAMES_##N "}, "
#define BLKSPRS_WGMMA(N, TYPE, B, ADD, TB, A0, A1, A2, A3)                                       \
  if constexpr (std::is_same_v<Left, Fragment>) {                                                \
    asm volatile(BLKSPRS_OPCODE(N, TYPE) "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B        \
                 ", %" #ADD ", 1, 1, %" #TB ";" : BLKSPRS_SUMS_##N(kFirst / 4)                   \
                 : "l"(b.bits), "n"(int{kAdd}), "n"(Right::kTransposed), "r"(a.quarters[0]),     \
                   "r"(a.quarters[1]), "r"(a.quarters[2]), "r"(a.quarters[3]));                  \
  } else {                                                                                       \
    asm volatile(BLKSPRS_OPCODE(N, TYPE) "%" #A0 ", %" #B ", %" #ADD ", 1, 1, %" #A1 ", %" #TB   \
                 ";" : BLKSPRS_SUMS_##N(kFirst / 4)                                              \
                 : "l"(b.bits), "n"(int{kAdd}), "n"(Right::kTransposed), "l"(a.bits),            \
                   "n"(Left::kTransposed));                                                      \
  }
#define BLKSPRS_WGMMA_OF_WIDTH(N, ...)                                                           \
  if constexpr (kCount == N && std::is_same_v<T, f16>) { BLKSPRS_WGMMA(N, "f16", __VA_ARGS__) }  \
  else if constexpr (kCount == N) { BLKSPRS_WGMMA(N, "bf16", __VA_ARGS__) }

/// One instruction: `kCount` columns of the sums = a bᵀ, or += if `kAdd`, over a depth of 16.
template <class T, bool kAdd, int kFirst, int kCount, int kCols, class Left, class Right>
__device__ void wgmma(Accumulator<16, kCols>& sums, const Left& a, const Right& b) {
  auto& d = sums.values;
  BLKSPRS_WGMMA_OF_WIDTH(16, 8, 9, 10, 11, 12, 13, 14)
  BLKSPRS_WGMMA_OF_WIDTH(32, 16, 17, 18, 19, 20, 21, 22)
  BLKSPRS_WGMMA_OF_WIDTH(64, 32, 33, 34, 35, 36, 37, 38)
  BLKSPRS_WGMMA_OF_WIDTH(128, 64, 65, 66, 67, 68, 69, 70)
  BLKSPRS_WGMMA_OF_WIDTH(256, 128, 129, 130, 131, 132, 133, 134)
}
// clang-format on

/// Keeps the compiler from moving arithmetic on these registers across this point.
template <int kCols>
__device__ void pin(Accumulator<16, kCols>& sums) {
  sums.for_each([](float& sum, int, int) { asm volatile("" : "+f"(sum)::"memory"); });
}

/// Makes the compiler finish a tile before this point, and not between two instructions that use
/// it.
template <class T, int kCols>
__device__ void pin(const RegisterTile<T, 16, kCols>& tile) {
#pragma unroll
  for (const Fragment& fragment : tile.fragments[0]) {
    for (const uint32_t quarter : fragment.quarters) asm volatile("" ::"r"(quarter));
  }
}

/// Issues the instructions for a range of the depth, and the columns from `kFirst` on. Those are
/// taken 128, 64, 32 or 16 at a time.
template <int kFrom, int kTo, bool kAdd, int kFirst = 0, int kCols, class Left, class Right>
__device__ void issue(Accumulator<16, kCols>& sums, const Left& a, const Right& b) {
  using T = typename Right::Element;
  constexpr int kLeft = kCols - kFirst;
  constexpr int kCount = kLeft >= 128 ? 128 : kLeft >= 64 ? 64 : kLeft >= 32 ? 32 : 16;
  if constexpr (kFrom < kTo && kLeft > 0) {
    wgmma<T, kAdd, kFirst, kCount>(sums, operand(a, kFrom), operand(b, kFrom, kFirst));
#pragma unroll
    for (int k = kFrom + 16; k < kTo; k += 16)
      wgmma<T, true, kFirst, kCount>(sums, operand(a, k), operand(b, k, kFirst));
    issue<kFrom, kTo, kAdd, kFirst + kCount>(sums, a, b);
  }
}

template <int kFrom, int kTo, bool kAdd, int kCols, class Tile, int kHeld, class Right>
__device__ void issue(Accumulator<16, kCols>& sums, const HeldRows<Tile, kHeld>& a,
                      const Right& b) {
  issue<0, kHeld, kAdd>(sums, a.held, b);
  issue<kHeld, kTo, (kAdd || kHeld > 0)>(sums, a.rest, b);
}

template <class Tile, int kHeld>
__device__ void pin(const HeldRows<Tile, kHeld>& rows) {
  if constexpr (kHeld > 0) pin(rows.held);
}
template <class Tile, bool kTransposed>
__device__ void pin(const TileView<Tile, kTransposed>&) {}

/// Starts sums += a bᵀ, for a [64, kDepth] in registers or shared memory and b [kCols, kDepth] in
/// shared memory. Nothing may touch any of the three until `await_products`.
template <int kDepth, bool kAdd = true, int kCols, class Left, class Right>
__device__ void start_adding(Accumulator<16, kCols>& sums, const Left& a, const Right& b) {
  static_assert(std::is_same_v<typename Left::Element, typename Right::Element>);
  static_assert(kDepth % 16 == 0);
  if constexpr (kAdd) pin(sums);
  pin(a);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  issue<0, kDepth, kAdd>(sums, a, b);
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// The same for 256 columns at a time, which reads the left side half as often.
template <int kDepth, class Left, class Right>
__device__ void start_adding_widely(Accumulator<16, 256>& sums, const Left& a, const Right& b) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int k = 0; k < kDepth; k += 16)
    wgmma<typename Right::Element, true, 0, 256>(sums, operand(a, k), operand(b, k));
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Starts a bᵀ alone.
template <int kDepth, int kCols, class Left, class Right>
__device__ Accumulator<16, kCols> start_product(const Left& a, const Right& b) {
  Accumulator<16, kCols> sums(Unset{});
  start_adding<kDepth, false>(sums, a, b);
  return sums;
}

/// Waits for all products but the last `kPending`. `finished` are the sums that are used next.
template <int kPending = 0, class... Sums>
__device__ void await_products(Sums&... finished) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  (pin(finished), ...);
}

/// A warp writes its 16 rows to the top of a view.
template <class Tile, bool kTransposed, class T, int kCols>
__device__ void store(const TileView<Tile, kTransposed>& view,
                      const RegisterTile<T, 16, kCols>& rows) {
#pragma unroll
  for (int col = 0; col < kCols; col += 16) {
    store_fragment<kTransposed>(view.template row_address<Role::left>(0, col), operand(rows, col));
  }
}

}  // namespace blksprs::cuda::tile
