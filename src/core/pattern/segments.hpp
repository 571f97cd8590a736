#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "blksprs/pattern.hpp"
#include "core/pattern/intervals.hpp"
#include "core/runtime/cache.hpp"
#include "core/tensor/sealed_tensor.hpp"

namespace blksprs {

struct GpuPlans;

/// An id for each query and each key. Equal ids see each other, unless they are negative.
class Segments {
 public:
  /// i64, [batch..., queries] and [batch..., keys].
  Segments(const Tensor& of_queries, const Tensor& of_keys)
      : query_ids(of_queries), key_ids(of_keys), are_shared(&of_queries == &of_keys) {}

  Intervals keys_with(int64_t batch, int64_t id) const;

  SealedTensor query_ids;
  SealedTensor key_ids;
  /// Whether both were given as one tensor.
  bool are_shared;

  /// The pattern of these ids on some strands.
  struct Cut {
    size_t bytes() const { return id_bytes; }

    Pattern pattern;
    size_t id_bytes;
  };
  mutable Cache<Cut> on_strands;
  /// Null if other patterns share them.
  std::shared_ptr<GpuPlans> plans;

 private:
  /// Neighbouring keys with one id.
  struct Run {
    int64_t batch;
    int64_t id;
    Interval keys;
  };

  void find_runs() const;

  mutable std::vector<Run> runs_;  // by batch, id and position
  mutable std::once_flag runs_found_;
};

}  // namespace blksprs
