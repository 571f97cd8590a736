// Our side of sweeps/sparse.py.
#include <map>
#include <sstream>

#include "time_calls.hpp"

namespace {

using namespace blksprs;

Tensor values_of(const Tensor& x) { return x; }
Tensor values_of(const BlksprsTensor& x) { return x.values(); }

/// Those that are no products.
const std::map<std::string, Tensor (*)(const BlksprsTensor&)> kOtherOps{
    {"softmax", [](const BlksprsTensor& x) { return softmax(x).values(); }},
    {"rms_norm", [](const BlksprsTensor& x) { return rms_norm(x).values(); }},
    {"row_sum", [](const BlksprsTensor& x) { return row_wise_sum(x); }},
    {"transpose", [](const BlksprsTensor& x) { return transpose(x).values(); }},
    {"scale", [](const BlksprsTensor& x) { return (x * 3).values(); }}};

}  // namespace

void bench::print_sparse_times(const std::string& line) {
  std::istringstream fields(line);
  std::string form;
  std::string home;
  std::string type;
  int block_size = 0;
  double density = 0;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t cols = 0;
  fields >> form >> home >> type >> block_size >> density >> rows >> depth >> cols;
  if (!fields || (form.size() != 3 && !kOtherOps.contains(form)))
    throw Error("expected a line from sweep.py, got: " + line);
  const Options options{type_named(type), Device::cuda(), true};
  const auto layout = [&](int64_t down, int64_t across) {
    const Shape grid{(down + block_size - 1) / block_size, (across + block_size - 1) / block_size};
    const Tensor present = Tensor::rand(grid, options.device) < density;
    return Layout::from_grid(home == "cpu" ? present.to(Device::cpu()) : present, block_size,
                             {down, across});
  };
  if (kOtherOps.contains(form)) {
    const auto x = BlksprsTensor::randn(layout(rows, depth), options);
    return print_times([&] { return kOtherOps.at(form)(x); },
                       [&](const Tensor& y, const Tensor& dy) { gradients(y, {x.values()}, dy); });
  }
  const Layout out = form[0] == 's' ? layout(rows, cols) : Layout();
  const auto time = [&](const auto& a, const auto& b, const std::vector<Tensor>& leaves) {
    print_times(
        [&] { return out.defined() ? matmul(a, b, out).values() : values_of(matmul(a, b)); },
        [&](const Tensor& y, const Tensor& dy) { gradients(y, leaves, dy); });
  };
  const auto with = [&](char kind, int64_t down, int64_t across, const auto& then) {
    if (kind == 'd') return then(Tensor::randn({down, across}, options));
    return then(BlksprsTensor::randn(layout(down, across), options));
  };
  with(form[1], rows, depth, [&](const auto& a) {
    with(form[2], depth, cols, [&](const auto& b) { time(a, b, {values_of(a), values_of(b)}); });
  });
}
