// What all device code starts from. Launchers include the files that hold a kernel's arguments, so
// the host's compiler reads those too, but never compiles their `__device__` functions.
#pragma once

#include "core/runtime/portable.cuh"

#ifndef __CUDACC__
#include <device_launch_parameters.h>
#endif

namespace blksprs {

// For the constructors of arguments, which launchers define.
class Layout;
class Tensor;
struct SparseProduct;
struct AttentionProblem;
struct AttentionOutputs;

namespace cuda {

class Context;

constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFF;
/// The rows of a product by wgmma, which four warps share.
constexpr int kGroupRows = 64;
/// The block size of the memory-bound kernels.
constexpr int kBlockThreads = 256;
constexpr int kWarpsPerBlock = kBlockThreads / kWarpSize;

constexpr float kLog2E = 1.44269504088896341F;

// Element types, under the names of their DType.
using f64 = double;
using f32 = float;
using i32 = int32_t;
using i64 = int64_t;

struct f16 {
  f16() = default;
  __device__ explicit f16(float value);
  __device__ operator float() const;

  uint16_t bits;
};

struct bf16 {
  bf16() = default;
  __device__ explicit bf16(float value);
  __device__ operator float() const;

  uint16_t bits;
};

template <class Element>
using ComputeType = std::conditional_t<std::is_same_v<Element, f64>, f64, f32>;

// Kernels that only move elements see them, or runs of them, as words.
using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using u128 = uint4;

/// The driver's CUtensorMap, which tells TMA where a tensor lies.
struct alignas(128) TensorMap {
  uint64_t opaque[16];
};

#ifdef __CUDACC__

__device__ inline f16::f16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
__device__ inline bf16::bf16(float value) {
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
}

__device__ inline f16::operator float() const {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
__device__ inline bf16::operator float() const {
  float value;
  asm("mov.b32 %0, {0, %1};" : "=f"(value) : "h"(bits));
  return value;
}

// Sums and products that the compiler does not fuse, so that they are the same everywhere.
__device__ inline float rounded_sum(float a, float b) { return __fadd_rn(a, b); }
__device__ inline double rounded_sum(double a, double b) { return __dadd_rn(a, b); }
__device__ inline float rounded_product(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double rounded_product(double a, double b) { return __dmul_rn(a, b); }

#else

// The built-in functions that arguments use, declared so that the host can read them.
template <class A, class B>
std::common_type_t<A, B> min(A a, B b);
template <class A, class B>
std::common_type_t<A, B> max(A a, B b);
template <class T>
T __ldg(const T* address);
int atomicExch(int* address, int value);
uint32_t atomicInc(uint32_t* address, uint32_t last);
uint32_t __vsetne4(uint32_t a, uint32_t b);
void __threadfence_system();

#endif

}  // namespace cuda
}  // namespace blksprs
