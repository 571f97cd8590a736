// The ops that are bound by memory bandwidth.
#include "support.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

constexpr RandomBlocks kBlocks{8192, 64};
constexpr int64_t kBatch = 16;

struct Inputs {
  BlksprsTensor x;
  BlksprsTensor index;
  Tensor dense;
};
using Op = std::function<AnyTensor(const Inputs&)>;

int64_t bytes_of(const Tensor& x) { return x.numel() * element_size(x.dtype()); }

/// The op reads `inputs_read` tensors of x's size.
std::string time_op(const std::string& name, int inputs_read, const Op& op) {
  const NoValidation unchecked;
  const Device device = Device::cuda();
  const Layout layout = kBlocks.layout({kBatch});
  const BlksprsTensor x = BlksprsTensor::randn(layout, device);
  // Each index points at a random column of its own block.
  const Tensor first_columns =
      layout.coordinates(device).slice(1, 2, 3).unsqueeze(1) * kBlocks.block_size;
  const Tensor offsets =
      (Tensor::rand(x.values().shape(), device) * kBlocks.block_size).to(DType::i32);
  const Inputs inputs{x, {layout, (first_columns + offsets).to(DType::i32)}, to_dense(x, 1)};

  // The first batch entry, against the CPU in f64.
  const Layout first = kBlocks.layout({1});
  const auto head = [&](const BlksprsTensor& y) {
    return y.values().slice(0, 0, first.block_count());
  };
  const Inputs exact{{first, exact_copy(head(x))},
                     {first, head(inputs.index).to(Device::cpu())},
                     exact_copy(inputs.dense.slice(0, 0, 1))};
  const Tensor expected = op(exact).values();
  const Tensor result = op(inputs).values();
  verify_close(name, result.slice(0, 0, expected.size(0)), expected, 2e-5);

  return line_of(Form::json, name,
                 {{"fwd_ms", benchmark([&] { op(inputs); })},
                  whole("bytes", inputs_read * bytes_of(x.values()) + bytes_of(result))});
}

Workload streaming(const std::string& op_name, int inputs_read, const Op& op) {
  return {"stream/" + op_name,
          [=](const std::string& name) { return time_op(name, inputs_read, op); }};
}

}  // namespace

std::vector<Workload> stream_workloads() {
  return {streaming("softmax", 1, [](const Inputs& in) { return softmax(in.x); }),
          streaming("transpose", 1, [](const Inputs& in) { return transpose(in.x); }),
          streaming("to_sparse", 1,
                    [](const Inputs& in) { return to_sparse(in.dense, in.x.layout()); }),
          streaming("to_dense", 1, [](const Inputs& in) { return to_dense(in.x); }),
          streaming("row_wise_sum", 1, [](const Inputs& in) { return row_wise_sum(in.x); }),
          streaming("gather", 2, [](const Inputs& in) { return gather(in.x, -1, in.index); }),
          streaming("scatter_reduce", 2, [](const Inputs& in) {
            return scatter_reduce(in.x, -1, in.index, in.x.layout());
          })};
}

}  // namespace bench
