// The steps on sparse tensors. PyTorch does their elementwise arithmetic, on the values.
#include "bindings.hpp"
#include "blksprs/sparse/bsr.hpp"
#include "blksprs/sparse/conversion.hpp"
#include "blksprs/sparse/indexing.hpp"
#include "blksprs/sparse/masks.hpp"
#include "blksprs/sparse/matmul.hpp"
#include "blksprs/sparse/rearrange.hpp"
#include "blksprs/sparse/rows.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs::python {
namespace {

using nb::overload_cast;
using Sparse = const BlksprsTensor&;
using Dense = const Tensor&;
using Optional = const std::optional<Tensor>&;

void bind_moves(Steps& steps) {
  steps.add("sparse", [](Dense values, const Layout& layout) {
    check_shape("BlksprsTensor", "values", values, values_shape(layout));
    return sparse_over(layout, values);
  });
  steps.add("zero_padding",
            [](Dense values, const Layout& layout) { return BlksprsTensor(layout, values); });
  steps.add("to_sparse", &to_sparse);
  steps.add("to_dense", &to_dense);
  steps.add("to_sparse_row_striped", &to_sparse_row_striped);
  steps.add("to_dense_row_striped", &to_dense_row_striped);
  steps.add("spread", [](Dense x, const Layout& layout) { return spread("to_sparse", x, layout); });
  steps.add("onto", [](Sparse x, const Layout& target) { return onto("adapt_layout", x, target); });
  steps.add("transpose", overload_cast<Sparse>(&transpose));
  steps.add("adapt_layout", overload_cast<Sparse, int>(&adapt_layout));
  steps.add("adapt_layout", overload_cast<Sparse, const Layout&>(&adapt_layout));
  steps.add("repeat", overload_cast<Sparse, const Shape&>(&repeat));
  steps.add("repeat", overload_cast<Sparse, const Shape&, const Layout&>(&repeat));
  steps.add("repeat_interleave", overload_cast<Sparse, int64_t>(&repeat_interleave));
  steps.add("repeat_interleave", overload_cast<Sparse, int64_t, const Layout&>(&repeat_interleave));
  steps.add("split", overload_cast<Sparse, int64_t, int>(&split));
  steps.add("merge", &merge);
  steps.add("gather", overload_cast<Sparse, int, Sparse>(&gather));
  steps.add("gather_mdi", &gather_mdi);
  steps.add("scatter_reduce", &scatter_reduce);
  steps.add("scatter_reduce_mdi", &scatter_reduce_mdi);
  steps.add("scatter", &scatter);
  steps.add("scatter_mdi", &scatter_mdi);
  steps.add("from_bsr", [](Dense values, Dense row_offsets, Dense columns, const Shape& shape) {
    return from_bsr({row_offsets, columns, values}, shape);
  });
  steps.add("to_bsr", [](const Layout& layout, DType dtype, Device device) {
    const BsrArrays arrays = to_bsr(layout, {dtype, device});
    return std::vector{arrays.row_offsets, arrays.columns};
  });
}

void bind_maths(Steps& steps) {
  steps.add("matmul", overload_cast<Sparse, Sparse>(&matmul));
  steps.add("matmul", overload_cast<Sparse, Dense>(&matmul));
  steps.add("matmul", overload_cast<Dense, Sparse>(&matmul));
  steps.add("matmul", overload_cast<const AnyTensor&, const AnyTensor&, const Layout&>(&matmul));
  steps.add("linear", [](Dense x, Sparse weight) { return linear(x, weight); });
  steps.add("linear", [](Sparse x, Dense weight, Optional bias) {
    return linear(x, weight, bias.value_or(Tensor()));
  });
  steps.add("row_wise_sum", &row_wise_sum);
  steps.add("row_wise_max", &row_wise_max);
  steps.add("softmax", overload_cast<Sparse>(&softmax));
  steps.add("softmax", overload_cast<Sparse, const Pattern&>(&softmax));
  steps.add("layer_norm", [](Sparse x, Optional weight, Optional bias, double eps) {
    return layer_norm(x, weight.value_or(Tensor()), bias.value_or(Tensor()), eps);
  });
  steps.add("rms_norm", [](Sparse x, Optional weight, double eps) {
    return rms_norm(x, weight.value_or(Tensor()), eps);
  });
  steps.add("stacked_rows", &stacked_rows);
  steps.add("hidden_mask", overload_cast<const Pattern&, const Layout&, Device>(&hidden_mask));
  steps.add("hidden_mask", overload_cast<const Pattern&, int, Device>(&hidden_mask));
  steps.add("causal_mask", &causal_mask);
  steps.add("window_mask", &window_mask);
}

}  // namespace

void bind_sparse(nb::module_& module, Steps& steps) {
  nb::class_<BlksprsTensor>(module, "BlksprsTensor")
      .def("layout", [](Sparse x) { return x.layout(); })
      .def("values", &BlksprsTensor::values);
  nb::class_<AnyTensor>(module, "AnyTensor")
      .def(nb::init_implicit<Tensor>())
      .def(nb::init_implicit<BlksprsTensor>());
  bind_moves(steps);
  bind_maths(steps);
}

}  // namespace blksprs::python
