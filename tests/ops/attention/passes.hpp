// Attention forward and backward on each kernel, for tests whose inputs are not ordinary numbers.
#pragma once

#include <map>

#include "support/support.hpp"

namespace blksprs::testing {

/// On the CPU in f64.
struct AttentionCall {
  Tensor q;
  Tensor k;
  Tensor v;
  Tensor dout;
  Pattern pattern;
  /// May be undefined. It learns.
  Tensor bias{};
  AttentionOptions options{};
  /// Whether the bias has q's type, and not f32 or f64.
  bool has_narrow_bias = false;
};

/// On the CPU in f64, with the names out, dq, dk, dv and dbias.
using Passes = std::map<std::string, Tensor>;

/// With normal values that every floating type holds exactly.
AttentionCall normal_call(const Shape& q, const Shape& kv, const Pattern& pattern);
Tensor exact_normal(const Shape& shape);

Passes run(const AttentionCall& call, Options options = {.dtype = DType::f64});

/// Calls `check` with the call's passes in each of the types, and on CUDA from each kernel.
void on_every_path(const AttentionCall& call, Device device,
                   const std::function<void(const Passes&, DType)>& check,
                   const std::vector<DType>& types = {kFloatTypes.begin(), kFloatTypes.end()});

/// Checks the relative error of the whole. An expected zero must be met exactly, and a NaN never
/// passes.
void check_near(const std::string& name, const Tensor& got, const Tensor& expected, DType dtype);
void check_near(const Passes& got, const Passes& expected, DType dtype);

}  // namespace blksprs::testing
