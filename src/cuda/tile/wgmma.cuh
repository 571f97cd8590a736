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
__device__ Descriptor<kTransposed> operand(const TileView<Tile, kTransposed>& view, int depth) {
  constexpr uint32_t kSwizzle = Tile::kPitch == 128 ? 1 : Tile::kPitch == 64 ? 2 : 3;
  constexpr uint32_t kHigh = kSwizzle << 30 | 8 * Tile::kPitch / 16;  // to the next eight rows
  const uint32_t step = kTransposed ? Tile::offset(depth, 0) : Tile::offset(0, depth);
  const uint32_t start = view.tile.corner(view.first_row, view.first_col) / 16;
  return {uint64_t{kHigh} << 32 | (start + (step / 16 + (Tile::kPanelBytes / 16 << 16)))};
}

template <class T, int kDepth>
__device__ const Fragment& operand(const RegisterTile<T, 16, kDepth>& tile, int depth) {
  return tile.fragments[0][depth / 16];
}

// An asm statement must spell out each register, so macros write the sixteen forms.
// clang-format off
#define BLKSPRS_SUMS_8(c) "+f"(d[0][c]), "+f"(d[0][c + 1]), "+f"(d[1][c]), "+f"(d[1][c + 1])
#define BLKSPRS_SUMS_16(c) BLKSPRS_SUMS_8(c), BLKSPRS_SUMS_8(c + 2)
#define BLKSPRS_SUMS_32(c) BLKSPRS_SUMS_16(c), BLKSPRS_SUMS_16(c + 4)
#define BLKSPRS_SUMS_64(c) BLKSPRS_SUMS_32(c), BLKSPRS_SUMS_32(c + 8)
#define BLKSPRS_SUMS_128(c) BLKSPRS_SUMS_64(c), BLKSPRS_SUMS_64(c + 16)
#define BLKSPRS_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define BLKSPRS_NAMES_32 BLKSPRS_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define BLKSPRS_NAMES_64 BLKSPRS_NAMES_32 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define BLKSPRS_NAMES_128 BLKSPRS_NAMES_64 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define BLKSPRS_OPCODE(N, TYPE) \
  "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE " {" BLKSPRS_NAMES_##N "}, "
#define BLKSPRS_WGMMA(N, TYPE, B, ADD, TB, A0, A1, A2, A3)                                       \
  if constexpr (std::is_same_v<Left, Fragment>) {                                                \
    asm volatile(BLKSPRS_OPCODE(N, TYPE) "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B        \
                 ", %" #ADD ", 1, 1, %" #TB ";" : BLKSPRS_SUMS_##N(0)                            \
                 : "l"(b.bits), "n"(int{kAdd}), "n"(Right::kTransposed), "r"(a.quarters[0]),     \
                   "r"(a.quarters[1]), "r"(a.quarters[2]), "r"(a.quarters[3]));                  \
  } else {                                                                                       \
    asm volatile(BLKSPRS_OPCODE(N, TYPE) "%" #A0 ", %" #B ", %" #ADD ", 1, 1, %" #A1 ", %" #TB   \
                 ";" : BLKSPRS_SUMS_##N(0)                                                       \
                 : "l"(b.bits), "n"(int{kAdd}), "n"(Right::kTransposed), "l"(a.bits),            \
                   "n"(Left::kTransposed));                                                      \
  }
#define BLKSPRS_WGMMA_OF_WIDTH(N, ...)                                                           \
  if constexpr (kCols == N && std::is_same_v<T, f16>) { BLKSPRS_WGMMA(N, "f16", __VA_ARGS__) }  \
  else if constexpr (kCols == N) { BLKSPRS_WGMMA(N, "bf16", __VA_ARGS__) }

/// One instruction: sums = a bᵀ, or += if `kAdd`, over a depth of 16.
template <class T, bool kAdd, int kCols, class Left, class Right>
__device__ void wgmma(Accumulator<16, kCols>& sums, const Left& a, const Right& b) {
  static_assert(kCols == 16 || kCols == 32 || kCols == 64 || kCols == 128);
  auto& d = sums.values;
  BLKSPRS_WGMMA_OF_WIDTH(16, 8, 9, 10, 11, 12, 13, 14)
  BLKSPRS_WGMMA_OF_WIDTH(32, 16, 17, 18, 19, 20, 21, 22)
  BLKSPRS_WGMMA_OF_WIDTH(64, 32, 33, 34, 35, 36, 37, 38)
  BLKSPRS_WGMMA_OF_WIDTH(128, 64, 65, 66, 67, 68, 69, 70)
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

/// Starts sums += a bᵀ, for a [64, kDepth] in registers or shared memory and b [kCols, kDepth] in
/// shared memory. Nothing may touch any of the three until `await_products`.
template <int kDepth, bool kAdd = true, int kCols, class Left, class Right>
__device__ void start_adding(Accumulator<16, kCols>& sums, const Left& a, const Right& b) {
  using T = typename Right::Element;
  static_assert(std::is_same_v<T, typename Left::Element> && kDepth % 16 == 0);
  if constexpr (kAdd) pin(sums);
  if constexpr (requires { a.fragments; }) pin(a);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  wgmma<T, kAdd>(sums, operand(a, 0), operand(b, 0));
#pragma unroll
  for (int k = 16; k < kDepth; k += 16) wgmma<T, true>(sums, operand(a, k), operand(b, k));
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// The same, for a bᵀ alone.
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
