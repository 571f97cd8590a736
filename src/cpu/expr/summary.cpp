#include "cpu/expr/summary.hpp"

#include "core/expr/bounds.cuh"
#include "core/tensor/tensor_impl.hpp"
#include "cpu/convert.hpp"

namespace blksprs::cpu {

Tensor summary_of(const Tensor& table) {
  const int64_t elements = table.numel();
  Tensor summary = allocate({TableSummary::first_cell(elements, TableSummary::kLevels), 2},
                            DType::i64, Device::cpu());
  with_stored_type(table.dtype(), [&]<class Stored>(Stored) {
    using T = std::conditional_t<std::is_integral_v<Stored>, int64_t, double>;
    const auto* values = static_cast<const Stored*>(table.data<void>());
    auto* cell = static_cast<Bounds<T>*>(summary.data<void>());
    for (int level = 0; level < TableSummary::kLevels; ++level) {
      const int64_t size = TableSummary::cell_size(level);
      for (int64_t first = 0; first < elements; first += size, ++cell) {
        *cell = Bounds<T>::of(convert<T>(values[first]));
        for (int64_t n = first + 1; n < std::min(first + size, elements); ++n)
          *cell = *cell | Bounds<T>::of(convert<T>(values[n]));
      }
    }
  });
  return summary;
}

}  // namespace blksprs::cpu
