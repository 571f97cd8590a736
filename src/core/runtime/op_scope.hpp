#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/profiler.hpp"

namespace blksprs {

/// One call of an op. Its graph nodes remember it.
struct OpCall {
  /// A literal; empty outside any op.
  std::string_view name{};
  uint64_t id = 0;
};

/// Stands for a user's op or a plain view, which open no scope.
constexpr std::string_view kUnnamedOp = "other";

/// Opens every op that does work, and names the tensors that it reads: for the Profiler, to which
/// only a thread's outermost scope counts, and for a ReadLog. It checks no argument.
class OpScope {
 public:
  template <class... Operands>
  explicit OpScope(std::string_view name, const Operands&... operands)
      : OpScope(OpCall{name}, false) {
    (read(operands), ...);
  }
  /// For the closure of a node that `forward` made.
  static OpScope backward_of(const OpCall& forward) { return {forward, true}; }
  ~OpScope();
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;

  /// This thread's outermost op.
  static OpCall current();
  /// Adds a tensor, which may be undefined, to that op's bytes.
  static void count(const Tensor& x);

  void read(const Tensor& x) const;
  void read(const BlksprsTensor& x) const { read(x.values()); }
  void read(const Operand& x) const { read(x.tensor()); }
  void read(std::span<const Operand> all) const {
    for (const Operand& x : all) read(x);
  }
  void read(std::span<const Tensor> all) const {
    for (const Tensor& x : all) read(x);
  }

 private:
  OpScope(OpCall call, bool is_backward);

  bool is_outermost_ = false;
  detail::OpTimings* timings_ = nullptr;
};

}  // namespace blksprs
