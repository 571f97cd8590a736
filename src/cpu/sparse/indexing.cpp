// gather:       out[p] = values[t(p)]
// scatter_add:  out[t(p)] += values[p]
// where t(p) is the element that the stored position p names.
//
// Tiling: one block at a time; scatters go in storage order, on one thread.
#include "core/kernels/sparse/indexing.hpp"

#include "cpu/arrays.hpp"
#include "cpu/convert.hpp"
#include "cpu/kernels.hpp"
#include "cpu/sparse/stored_blocks.hpp"

namespace blksprs::cpu {
namespace {

/// Calls `visit(p, the block named, the offset within it)` for each element whose indices are in
/// range.
template <class Visit>
void for_each_address(const Addressing& addressing, bool in_order, Visit visit) {
  const auto& to = impl_of(addressing.to);
  std::vector<Tensor> held;
  const auto indices_of = [&](const Tensor& index) -> const int64_t* {
    return index.defined() ? held.emplace_back(contiguous_as(index, DType::i64)).data<int64_t>()
                           : nullptr;
  };
  const int64_t* batches = indices_of(addressing.batch_index);
  const int64_t* rows = indices_of(addressing.row_index);
  const int64_t* cols = indices_of(addressing.col_index);
  const int64_t size = to.block_size;

  const auto visit_block = [&](const StoredBlock& block) {
    const int64_t own_batch = addressing.own_batch.offsets(block.batch)[0];
    block.for_each([&](int64_t i, int64_t j) {
      const int64_t p = block.offset(i, j);
      const int64_t batch = batches != nullptr ? batches[p] : 0;
      const int64_t row = rows != nullptr ? rows[p] : block.top + i;
      const int64_t col = cols != nullptr ? cols[p] : block.left + j;
      if (std::min({batch, row, col}) < 0 || batch >= addressing.batch_extent || row >= to.rows() ||
          col >= to.cols()) {
        return;
      }
      visit(p, Block(own_batch + batch * addressing.batch_step, row / size, col / size),
            row % size * size + col % size);
    });
  };
  for_each_block(addressing.from, visit_block, in_order);
}

/// Calls `visit(p, t(p))`, as offsets among the values, for each element that names a stored one.
template <class Visit>
void for_each_link(const Addressing& addressing, bool in_order, Visit visit) {
  const auto& to = impl_of(addressing.to);
  for_each_address(addressing, in_order, [&](int64_t p, const Block& block, int64_t within) {
    const int64_t position = to.find(block);
    if (position >= 0) visit(p, position * to.block_size * to.block_size + within);
  });
}

Tensor values_on(const Layout& layout, double value, DType dtype) {
  return filled(values_shape(layout), value, dtype, Device::cpu());
}

class SparseIndexing : public SparseIndexingKernels {
  Tensor named_blocks(const Addressing& addressing) const override {
    const Rows<int64_t> numbers(values_on(addressing.from, -1, DType::i64));
    for_each_address(addressing, false, [&](int64_t p, const Block& block, int64_t) {
      numbers.data()[p] = impl_of(addressing.to).number_of(block);
    });
    return numbers.as(DType::i64);
  }

  Tensor gather(const Addressing& addressing, const Tensor& values) const override {
    const Tensor source = contiguous_of(values);
    Tensor result = values_on(addressing.from, 0, values.dtype());
    with_stored_type(values.dtype(), [&]<class T>(T) {
      const auto* in = static_cast<const T*>(source.data<void>());
      auto* out = static_cast<T*>(result.data<void>());
      for_each_link(addressing, false, [&](int64_t p, int64_t named) { out[p] = in[named]; });
    });
    return result;
  }

  Tensor scatter_add(const Addressing& addressing, const Tensor& values) const override {
    return with_compute_type(values.dtype(), [&]<class T>(T) {
      const Rows<T> in(values);
      const Rows<StoredSum<T>> out(values_on(addressing.to, 0, kTypeOf<StoredSum<T>>));
      for_each_link(addressing, true,
                    [&](int64_t p, int64_t named) { add_to(out.data()[named], in.data()[p]); });
      return out.as(values.dtype());
    });
  }

  Tensor last_sources(const Addressing& addressing) const override {
    const Rows<int64_t> sources(values_on(addressing.to, -1, DType::i64));
    for_each_link(addressing, true, [&](int64_t p, int64_t named) { sources.data()[named] = p; });
    return sources.as(DType::i64);
  }
};

}  // namespace

const SparseIndexingKernels& sparse_indexing_kernels() {
  static const SparseIndexing kernels;
  return kernels;
}

}  // namespace blksprs::cpu
