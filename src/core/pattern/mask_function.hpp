// What `Pattern::from_function` holds. Its methods bound the expression over regions, halve those
// that stay in doubt, and evaluate single pairs only in the smallest.
#pragma once

#include <mutex>

#include "core/expr/bounder.hpp"
#include "core/pattern/key_queries.hpp"
#include "core/tensor/sealed_tensor.hpp"

namespace blksprs {

/// `batch` counts the heads too, as in any pattern.
class MaskFunction {
 public:
  /// A copy of one of the formula's tables, and its TableSummary.
  struct Table {
    SealedTensor values;
    SealedTensor summary;
  };

  /// The formula's tables are on one device. Its result is a boolean.
  MaskFunction(Formula formula, const PairExtents& extents);

  /// Read its tables through `tables`, which waits until they are filled.
  const Formula& formula() const { return formula_; }
  const std::vector<Table>& tables() const { return tables_; }
  const PairExtents& extents() const { return extents_; }
  /// Of its tables, or the CPU.
  Device device() const;

  /// Whether no pair can have a bad index, whatever the tables hold.
  bool cannot_fault() const;
  /// Throws if a pair has one.
  void check_on_host() const;

  Intervals visible_keys(int64_t batch, int64_t query, Interval keys) const;
  KeyBounds bound_keys(int64_t batch, Interval queries) const;
  /// As `plan_capacity`, and so without reading tables that are on a GPU.
  PlanCapacity capacity(TileShape shape) const;

 private:
  /// With its tables on the CPU.
  const Formula& on_host() const;
  /// One that reads the tables.
  Bounder reading_bounder() const;
  PlanCapacity count_tiles(TileShape shape) const;

  Formula formula_;
  std::vector<Table> tables_;
  PairExtents extents_;
  /// Equal where `capacity` is.
  int64_t id_;
  mutable std::once_flag downloaded_;
  mutable Formula host_formula_;
};

}  // namespace blksprs
