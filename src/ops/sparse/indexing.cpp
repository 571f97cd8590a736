#include "blksprs/sparse/indexing.hpp"

#include "core/kernels/dense/indexing.hpp"
#include "ops/sparse/addressing.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

/// `Saved` for an Addressing.
class SavedAddressing {
 public:
  explicit SavedAddressing(const Addressing& addressing)
      : addressing_(addressing),
        indices_{Saved(addressing.batch_index), Saved(addressing.row_index),
                 Saved(addressing.col_index)} {}

  const Addressing& get() const {
    for (const auto& index : indices_) index.get();  // throws if one has changed
    return addressing_;
  }

 private:
  Addressing addressing_;
  std::array<Saved<Tensor>, 3> indices_;
};

BlksprsTensor summed(std::string_view op, const BlksprsTensor& source,
                     const Addressing& addressing);

BlksprsTensor gathered(std::string_view op, const BlksprsTensor& source,
                       const Addressing& addressing) {
  check_device(op, "source", source, device_of(addressing));
  const auto kernel = [&] {
    return backend(source.device()).sparse_indexing.gather(addressing, source.values());
  };
  return attach_gradient(computed_on(addressing.from, source.values(), kernel), {source},
                         [saved = SavedAddressing(addressing)](const BlksprsTensor& dy) {
                           return SparseGradients{summed("backward", dy, saved.get())};
                         });
}

void check_source(std::string_view op, const BlksprsTensor& source, const Addressing& addressing) {
  check_layout(op, "source", source, addressing.from);
  check_device(op, "source", source, device_of(addressing));
}

BlksprsTensor summed(std::string_view op, const BlksprsTensor& source,
                     const Addressing& addressing) {
  check_source(op, source, addressing);
  const auto kernel = [&] {
    return backend(source.device()).sparse_indexing.scatter_add(addressing, source.values());
  };
  return attach_gradient(computed_on(addressing.to, source.values(), kernel), {source},
                         [saved = SavedAddressing(addressing)](const BlksprsTensor& dy) {
                           return SparseGradients{gathered("backward", dy, saved.get())};
                         });
}

/// Each element of the result gathers from its last source, if it has one.
BlksprsTensor assigned(std::string_view op, const BlksprsTensor& source,
                       const Addressing& addressing) {
  check_source(op, source, addressing);
  const Backend& kernels = backend(source.device());
  const auto flat = [](const Tensor& x) { return reshaped(x, {1, x.numel(), 1}); };
  const Tensor winners = flat(kernels.sparse_indexing.last_sources(addressing));
  const Tensor values = kernels.indexing.gather(nullptr, flat(source.values()), winners);
  return attach_gradient(
      sparse_over(addressing.to, reshaped(values, values_shape(addressing.to))), {source},
      [flat, winners, from = addressing.from](const BlksprsTensor& dy) {
        const Shape shape = values_shape(from);
        const Tensor dx =
            backend(dy.device())
                .indexing.scatter_add(nullptr, flat(dy.values()), winners, shape.numel());
        return SparseGradients{sparse_over(from, reshaped(dx, shape))};
      });
}

/// `target`, serving each of the source's batch entries where it has no batch axes or an extent
/// of 1. The extent along `dim`, which the indices address, stays.
Layout target_for(std::string_view op, const BlksprsTensor& source, std::optional<int> dim,
                  const Layout& target) {
  check_defined(op, "source", source);
  check_defined(op, "target", target);
  Shape shape = target.shape();
  if (shape.size() == 2)
    return expanded(op, target, concatenated(leading(source.shape(), 2), shape));
  if (!dim || shape.size() != source.shape().size()) return target;
  for (int axis = 0; axis < source.dim() - 2; ++axis) {
    if (shape[axis] == 1 && axis != axis_of(op, *dim, shape)) shape[axis] = source.size(axis);
  }
  return expanded(op, target, shape);
}

}  // namespace

BlksprsTensor gather(const BlksprsTensor& source, int dim, const BlksprsTensor& index) {
  const OpScope scope("gather", source, index);
  check_defined("gather", "source", source);
  return gathered("gather", source, address_along("gather", index, dim, source.layout()));
}

BlksprsTensor gather_mdi(const BlksprsTensor& source, const BlksprsTensor& batch,
                         const BlksprsTensor& row, const BlksprsTensor& col) {
  const OpScope scope("gather_mdi", source, batch, row, col);
  check_defined("gather_mdi", "source", source);
  return gathered("gather_mdi", source,
                  address_all("gather_mdi", batch, row, col, source.layout()));
}

BlksprsTensor scatter_reduce(const BlksprsTensor& source, int dim, const BlksprsTensor& index,
                             const Layout& target) {
  constexpr auto kOp = "scatter_reduce";
  const OpScope scope(kOp, source, index);
  return summed(kOp, source, address_along(kOp, index, dim, target_for(kOp, source, dim, target)));
}

BlksprsTensor scatter_reduce_mdi(const BlksprsTensor& source, const BlksprsTensor& batch,
                                 const BlksprsTensor& row, const BlksprsTensor& col,
                                 const Layout& target) {
  constexpr auto kOp = "scatter_reduce_mdi";
  const OpScope scope(kOp, source, batch, row, col);
  return summed(kOp, source,
                address_all(kOp, batch, row, col, target_for(kOp, source, {}, target)));
}

BlksprsTensor scatter(const BlksprsTensor& source, int dim, const BlksprsTensor& index,
                      const Layout& target) {
  constexpr auto kOp = "scatter";
  const OpScope scope(kOp, source, index);
  return assigned(kOp, source,
                  address_along(kOp, index, dim, target_for(kOp, source, dim, target)));
}

BlksprsTensor scatter_mdi(const BlksprsTensor& source, const BlksprsTensor& batch,
                          const BlksprsTensor& row, const BlksprsTensor& col,
                          const Layout& target) {
  constexpr auto kOp = "scatter_mdi";
  const OpScope scope(kOp, source, batch, row, col);
  return assigned(kOp, source,
                  address_all(kOp, batch, row, col, target_for(kOp, source, {}, target)));
}

}  // namespace blksprs
