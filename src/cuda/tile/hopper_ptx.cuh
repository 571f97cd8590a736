// Single instructions of sm_90a, except for wgmma.
#pragma once

#include "cuda/tile/global_matrix.cuh"
#include "cuda/tile/ptx.cuh"

namespace blksprs::cuda::tile {

/// Four warps in a row, which multiply together.
constexpr int kGroupThreads = 128;

/// The shuffle shows the compiler that a warp's lanes agree, so that it uses uniform registers.
__device__ inline int uniform_warp_index() { return __shfl_sync(~0U, warp_index(), 0); }

/// True in one lane of a converged warp, always the same.
__device__ inline bool is_elected_lane() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, ~0; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// A warpgroup gives registers to the others, or takes theirs.
template <int kRegisters>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// Waits until `threads` threads have reached the barrier `id`, from 1 to 15.
__device__ inline void meet_at(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// Counts as having reached it, and goes on.
__device__ inline void pass_by(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// Orders this thread's accesses to shared memory before later ones by wgmma and TMA.
__device__ inline void publish_shared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Orders this thread's plain accesses to global memory with those of TMA, both ways.
__device__ inline void order_with_tma() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

/// An mbarrier, in shared memory. A phase ends when all have arrived and all announced bytes too.
class Barrier {
 public:
  __device__ void initialise(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"l"(address()), "r"(arrivals));
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"l"(address()) : "memory");
  }
  /// This thread arrives once all its `copy_async` so far have.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"l"(address())
                 : "memory");
  }
  __device__ void arrive_and_expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"l"(address()),
                 "r"(bytes)
                 : "memory");
  }
  /// Waits for the end of a phase: the current one or the last. They count from 0, and -1 is over.
  __device__ void await(uint32_t phase) {
    asm volatile(
        "{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;"
        "@!over bra again; }" ::"l"(address()),
        "r"(phase & 1)
        : "memory");
  }
  /// In 64 bits, as NVRTC has it: cut to 32, its offset would not be folded into the instruction.
  __device__ uint64_t address() const { return __cvta_generic_to_shared(this); }

 private:
  uint64_t state_;
};

__device__ inline void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

/// Starts copying the map's box at `at`. Zeros arrive for whatever lies outside the tensor.
template <Reuse kReuse = Reuse::likely>
__device__ void load_box(uint32_t target, const TensorMap& map, Coordinates at, Barrier& arrival) {
  // Naming the normal policy is slower than naming none.
  if constexpr (kReuse == Reuse::likely) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(target),
        "l"(&map), "r"(at.col), "r"(at.row), "r"(at.matrix), "r"(at.stack), "l"(arrival.address())
        : "memory");
  } else {
    asm volatile(
        "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_"
        "hint "
        "[%0], [%1, {%2, %3, %4, %5}], [%6], policy; }" ::"r"(target),
        "l"(&map), "r"(at.col), "r"(at.row), "r"(at.matrix), "r"(at.stack), "l"(arrival.address())
        : "memory");
  }
}

/// Starts copying a multiple of 16 bytes.
__device__ inline void load_bytes(void* target, const void* source, int bytes, Barrier& arrival) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(target)),
      "l"(source), "r"(bytes), "l"(arrival.address())
      : "memory");
}

/// Starts writing the part of a box that lies inside the tensor.
template <Reuse kReuse = Reuse::likely>
__device__ void store_box(const TensorMap& map, Coordinates at, uint32_t source) {
  if constexpr (kReuse == Reuse::likely) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
        "cp.async.bulk.commit_group;" ::"l"(&map),
        "r"(at.col), "r"(at.row), "r"(at.matrix), "r"(at.stack), "r"(source)
        : "memory");
  } else {
    asm volatile(
        "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group.L2::cache_hint "
        "[%0, {%1, %2, %3, %4}], [%5], policy; } cp.async.bulk.commit_group;" ::"l"(&map),
        "r"(at.col), "r"(at.row), "r"(at.matrix), "r"(at.stack), "r"(source)
        : "memory");
  }
}

/// Starts adding f32 to global memory, each atomically.
__device__ inline void add_floats(void* target, uint32_t source, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
      "cp.async.bulk.commit_group;" ::"l"(target),
      "r"(source), "r"(bytes)
      : "memory");
}

/// Adds four pairs of f16 or bf16 to global memory, each number atomically.
template <class T>
__device__ void add_halves(T* target, const uint32_t (&pairs)[4]) {
#if __CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 1
  const auto& [a, b, c, d] = pairs;
  if constexpr (std::is_same_v<T, f16>) {
    asm volatile("red.global.add.noftz.v4.f16x2 [%0], {%1, %2, %3, %4};" ::"l"(target), "r"(a),
                 "r"(b), "r"(c), "r"(d));
  } else {
    asm volatile("red.global.add.noftz.v4.bf16x2 [%0], {%1, %2, %3, %4};" ::"l"(target), "r"(a),
                 "r"(b), "r"(c), "r"(d));
  }
#else
  for (int n = 0; n < 4; ++n) {
    if constexpr (std::is_same_v<T, f16>) {
      asm volatile("red.global.add.noftz.f16x2 [%0], %1;" ::"l"(target + 2 * n), "r"(pairs[n]));
    } else {
      asm volatile("red.global.add.noftz.bf16x2 [%0], %1;" ::"l"(target + 2 * n), "r"(pairs[n]));
    }
  }
#endif
}

/// Waits until the stores and additions of this warp's lanes have read their shared memory.
__device__ inline void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  __syncwarp();
}

/// Waits until they have also been written, so that a plain store may follow to the same place.
__device__ inline void await_stores_in_memory() {
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
  order_with_tma();
  __syncwarp();
}

/// Each store is a group of its own, and this makes an empty one.
__device__ inline void end_group_of_stores() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Until all of this thread's groups of stores but the latest are in memory.
__device__ inline void await_earlier_stores() {
  asm volatile("cp.async.bulk.wait_group 1;" ::: "memory");
}

/// The inverse of `load_fragment`.
template <bool kTransposed>
__device__ void store_fragment(uint32_t row_address, const Fragment& fragment) {
  const auto& [a, b, c, d] = fragment.quarters;
  if constexpr (kTransposed) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
        "r"(a), "r"(b), "r"(c), "r"(d));
  } else {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
        "r"(a), "r"(b), "r"(c), "r"(d));
  }
}

}  // namespace blksprs::cuda::tile
