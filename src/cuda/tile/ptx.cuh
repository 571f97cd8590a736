// Single instructions of sm_80 and later. Shared memory is addressed by 32-bit offsets.
#pragma once

#include "cuda/tile/global_matrix.cuh"
#include "cuda/tile/threads.cuh"

namespace blksprs::cuda::tile {

/// A warp's 16×16 tile of f16 or bf16 as four 8×8 quarters; a lane holds two neighbours of each.
struct Fragment {
  uint32_t quarters[4];
};

__device__ inline int lane_index() { return threadIdx.x % 32; }
__device__ inline int warp_index() { return threadIdx.x / 32; }

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

extern "C" {
extern __shared__ __align__(1024) unsigned char dynamic_bytes[];
}

/// Where the block's dynamic shared memory starts: aligned to the period of the widest swizzle.
__device__ inline uint32_t shared_memory() {
  // NVRTC would cut this from a 64-bit pointer, and ptxas then no longer folds offsets into it.
  // The unused operand keeps the array declared.
  uint32_t address;
  asm("mov.u32 %0, dynamic_bytes; // %1"
      : "=r"(address)
      : "l"(__cvta_generic_to_shared(dynamic_bytes)));
  return address;
}

template <class T>
__device__ T& shared_at(uint32_t address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

/// Starts copying 16 bytes. Unless `valid`, zeros arrive and `source` is not read.
template <Reuse kReuse = Reuse::likely>
__device__ void copy_async(uint32_t target, const void* source, bool valid) {
  if constexpr (kReuse == Reuse::likely) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                 "r"(valid ? 16 : 0));
  } else {
    // The shuffle, for which the whole warp must be here, keeps the address out of uniform
    // registers. With one of those and a policy, CUDA 13.0 encodes an illegal instruction.
    target = __shfl_sync(~0U, target, lane_index());
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(target),
                 "l"(source), "r"(valid ? 16 : 0), "l"(policy));
  }
}

/// The same in fewer instructions.
__device__ inline void copy_or_clear(uint32_t target, const void* source, bool copies) {
  asm volatile(
      "{ .reg .pred clears; setp.eq.u32 clears, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, "
      "clears; }" ::"r"(target),
      "l"(source), "r"(uint32_t{copies}));
}

/// Through the cache for read-only data. The compiler may merge two loads of one address.
template <class T>
__device__ T load_constant(const T* source) {
  std::conditional_t<sizeof(T) <= 2, uint16_t,
                     std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>
      bits[2];
  if constexpr (sizeof(T) == 1) asm("ld.global.nc.u8 %0, [%1];" : "=h"(bits[0]) : "l"(source));
  if constexpr (sizeof(T) == 2) asm("ld.global.nc.b16 %0, [%1];" : "=h"(bits[0]) : "l"(source));
  if constexpr (sizeof(T) == 4) asm("ld.global.nc.b32 %0, [%1];" : "=r"(bits[0]) : "l"(source));
  if constexpr (sizeof(T) == 8) asm("ld.global.nc.b64 %0, [%1];" : "=l"(bits[0]) : "l"(source));
  if constexpr (sizeof(T) == 16)
    asm("ld.global.nc.v2.b64 {%0, %1}, [%2];" : "=l"(bits[0]), "=l"(bits[1]) : "l"(source));
  T value;
  memcpy(&value, bits, sizeof(value));
  return value;
}

/// Writes 16 aligned bytes at once. The compiler would often take an assignment apart.
__device__ inline void store_global(void* target, uint4 words) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(target), "r"(words.x), "r"(words.y),
               "r"(words.z), "r"(words.w)
               : "memory");
}
__device__ inline void store_global(void* target, uint2 words) {
  asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(target), "r"(words.x), "r"(words.y)
               : "memory");
}

/// An address in global memory, which the compiler then keeps, and does not work out anew under
/// each condition.
template <class T>
__device__ T* settled(T* address) {
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

/// Writes 16 bytes that L2 need not keep, if it `stores`. An `if` would become a branch.
__device__ inline void store_streaming(void* target, uint4 words, bool stores) {
  asm volatile(
      "{ .reg .pred stores; setp.ne.u32 stores, %5, 0; @stores st.global.cs.v4.b32 [%0], {%1, %2, "
      "%3, %4}; }" ::"l"(target),
      "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(uint32_t{stores}));
}

__device__ inline void prefetch_to_l2(const void* source) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(source));
}

/// For what is read once, and so should be the first to leave the caches.
__device__ inline uint4 load_streaming(const void* source) {
  uint4 words;
  asm volatile("ld.global.cs.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(source));
  return words;
}

/// Waits until the copies of all the warp's lanes have arrived.
__device__ inline void await_own_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncwarp();
}

/// Waits until the copies of all the block's threads have arrived. Also a block-wide barrier.
__device__ inline void await_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

/// Closes a group of this thread's copies. It may be empty.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;"); }

/// Waits for all of this thread's groups except the last `kPending`.
template <int kPending>
__device__ void await_own_commits() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Waits for the closed groups of this warp's lanes.
__device__ inline void await_warp_commits() {
  await_own_commits<0>();
  __syncwarp();
}

/// `await_copies`, for all except the last `kPending` groups.
template <int kPending>
__device__ void await_commits() {
  await_own_commits<kPending>();
  __syncthreads();
}

/// Lanes 8n to 8n + 7 give the addresses of the rows of quarter n.
template <bool kTransposed>
__device__ Fragment load_fragment(uint32_t row_address) {
  Fragment fragment;
  auto& [a, b, c, d] = fragment.quarters;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(row_address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(row_address));
  }
  return fragment;
}

/// A 16×8 tile of f32 += a (16×16) times a 16×8 tile. `upper` and `lower` each point to a lane's
/// two neighbouring sums, in rows lane / 4 and lane / 4 + 8.
template <class T>
__device__ void mma(float* upper, float* lower, const Fragment& a, uint32_t b0, uint32_t b1) {
  const auto& [a0, a1, a2, a3] = a.quarters;
  if constexpr (std::is_same_v<T, f16>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
  }
}

__device__ inline uint32_t to_tf32(float x) {
  uint32_t rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
  return rounded;
}

/// The same product over a depth of 8, in TF32. With g = lane / 4 and t = lane % 4, a lane gives
/// a's elements (g, t), (g + 8, t), (g, t + 4) and (g + 8, t + 4), and b's column g at t and t + 4.
__device__ inline void mma_tf32(float* upper, float* lower, const Fragment& a, uint32_t b0,
                                uint32_t b1) {
  const auto& [a0, a1, a2, a3] = a.quarters;
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

/// A 16×8 tile of f64 += a product over a depth of 4. A lane gives a's elements (g, t) and
/// (g + 8, t), and b's (t, g). On sm_90 the instruction for 8 rows has half the speed.
__device__ inline void mma_f64(double* upper, double* lower, double a, double a_below, double b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
      : "d"(a), "d"(a_below), "d"(b));
#else
  const auto half = [b](double* sums, double own) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[0]), "+d"(sums[1])
        : "d"(own), "d"(b));
  };
  half(upper, a);
  half(lower, a_below);
#endif
}

/// Two neighbours, rounded to T.
template <class T>
__device__ uint32_t pack_pair(float first, float second) {
  uint32_t pair;
  if constexpr (std::is_same_v<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

template <class T>
__device__ float2 unpack_pair(uint32_t pair) {
  if constexpr (std::is_same_v<T, f16>) {
    float2 both;
    asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, "
        "high; }"
        : "=f"(both.x), "=f"(both.y)
        : "r"(pair));
    return both;
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
  }
}

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float fast_sqrt(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Unlike fmaxf and fminf, these keep a NaN.
__device__ inline float at_least(float x, float limit) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
  return x;
}
__device__ inline float at_most(float x, float limit) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
  return x;
}

/// a b + c, which stops at the largest float unless a term is infinite.
__device__ inline float saturated_sum(float a, float b, float c) { return __fmaf_rz(a, b, c); }

/// Adds to global memory atomically, element by element; one instruction from sm_90 and CUDA 12.1
/// on.
__device__ inline void atomic_add(float4* target, float4 value) {
#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 1)
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(target), "f"(value.x),
               "f"(value.y), "f"(value.z), "f"(value.w));
#else
  atomicAdd(&target->x, value.x);
  atomicAdd(&target->y, value.y);
  atomicAdd(&target->z, value.z);
  atomicAdd(&target->w, value.w);
#endif
}

/// The same for two neighbours of f32 or f64.
template <class Scalar>
__device__ void add_pair(Scalar* target, Scalar first, Scalar second) {
#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 1)
  if constexpr (std::is_same_v<Scalar, float>) {
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(target), "f"(first), "f"(second));
    return;
  }
#endif
  atomicAdd(target, first);
  atomicAdd(target + 1, second);
}

}  // namespace blksprs::cuda::tile
