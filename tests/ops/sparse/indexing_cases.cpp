// Gathering and scattering sparse tensors.
#include "op_table/op_case.hpp"
#include "ops/sparse/inputs.hpp"

namespace blksprs::testing {
namespace {

/// inputs 1 on: one for `dim`, or three without it.
Tensor addresses(Args x, std::optional<int> dim, const Shape& shape) {
  if (!dim)
    return (x.dense(1).to(DType::i64) * *(shape.end() - 2) + x.dense(2)) * shape.back() +
           x.dense(3);
  Tensor flat = Tensor::zeros(x.dense(1).shape(), DType::i64);
  for (int axis = 0; axis < flat.dim(); ++axis) {
    Shape along(shape.size(), 1);
    along[axis] = flat.size(axis);
    flat = flat * shape[axis] +
           (axis == *dim ? x.dense(1) : Tensor::arange(along[axis], DType::i64).reshape(along));
  }
  return flat;
}

Tensor assigned_in_storage_order(const BlksprsTensor& source, const Tensor& addresses,
                                 const Shape& shape) {
  const Numbers terms = numbers_of(source.values());
  // One is added, so that padding shows as 0.
  const auto targets = to_sparse(addresses + 1, source.layout()).values().to_vector<int64_t>();
  Numbers result(shape.numel() + 1);
  for (size_t n = 0; n < terms.size(); ++n) result[targets[n]] = terms[n];
  return values(result).slice(0, 1, shape.numel() + 1).reshape(shape);
}

void add_addressing_rows(OpTable& table, std::optional<int> dim) {
  const std::string form = dim ? " along dim " + std::to_string(*dim) : "_mdi";
  // The addressed tensor is longer along the axis that the indices name.
  const auto addressed = [=](Shape shape) {
    shape[dim.value_or(0)] += 3;
    return shape;
  };
  const auto on_sets = [=](OpCase& row, bool gathers) {
    for (const auto& [shape, size] : {std::pair(Shape{2, 1, 3, 3}, 2),
                                      {{2, 3, 20, 50}, 16},
                                      {{1, 1, 130, 200}, 64},
                                      {{1, 2, 16, 2900}, 8},
                                      {{2, 0, 4, 4}, 4}}) {
      const Shape to = addressed(shape);
      std::vector inputs{gathers ? sparse(to, size, 1) : sparse(shape, size)};
      if (dim) {
        inputs.push_back(
            sparse_indices(shape, size, to[*dim], size == 16 ? DType::i64 : DType::i32));
      } else {
        for (const int64_t extent : {to[0] * to[1], to[2], to[3]})
          inputs.push_back(sparse_indices(shape, size, extent));
      }
      row.on(inputs);
    }
  };
  const auto target = [=](Args x) {
    return fixed_layout(addressed(x.sparse(0).shape()), x.sparse(0).layout().block_size(), 1);
  };

  on_sets(moving(
              table, "sparse gather" + form,
              [=](Args x) {
                return dim ? gather(x.sparse(0), *dim, x.sparse(1))
                           : gather_mdi(x.sparse(0), x.sparse(1), x.sparse(2), x.sparse(3));
              },
              [=](Args x) {
                const Tensor flat = addresses(x, dim, x.sparse(0).shape());
                return index_select(x.dense(0).flatten(), 0, flat.flatten()).reshape(flat.shape()) *
                       x.stored(1);
              }),
          true);
  on_sets(moving(
              table, "scatter_reduce" + form,
              [=](Args x) {
                return dim ? scatter_reduce(x.sparse(0), *dim, x.sparse(1), target(x))
                           : scatter_reduce_mdi(x.sparse(0), x.sparse(1), x.sparse(2), x.sparse(3),
                                                target(x));
              },
              [=](Args x) {
                const Shape shape = target(x).shape();
                const Tensor sums =
                    index_add(Tensor::zeros({shape.numel()}, DType::f64), 0,
                              addresses(x, dim, shape).flatten(), x.dense(0).flatten());
                return sums.reshape(shape) * stored_elements(target(x));
              }),
          false);
  on_sets(moving(
              table, "scatter" + form,
              [=](Args x) {
                return dim ? scatter(x.sparse(0), *dim, x.sparse(1), target(x))
                           : scatter_mdi(x.sparse(0), x.sparse(1), x.sparse(2), x.sparse(3),
                                         target(x));
              },
              [=](Args x) {
                const Shape shape = target(x).shape();
                return assigned_in_storage_order(x.sparse(0), addresses(x, dim, shape), shape) *
                       stored_elements(target(x));
              }),
          false);
}

}  // namespace

void add_sparse_indexing_rows(OpTable& table) {
  for (const std::optional<int> dim : {std::optional<int>(), {0}, {1}, {2}, {3}})
    add_addressing_rows(table, dim);
}

}  // namespace blksprs::testing
