#include "support.hpp"

#include <fmt/core.h>

#include <cmath>

namespace bench {

using namespace blksprs;

namespace {

uint64_t splitmix64(uint64_t z) {
  z += 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

}  // namespace

bool RandomBlocks::has(const Block& block) const {
  const int64_t n = side / block_size;
  return block.row == block.col || block.row < full_rows || block.col < full_rows ||
         splitmix64((seed << 40) + (block.batch * n + block.row) * n + block.col) % 100 < percent;
}

Layout RandomBlocks::layout(Shape batch) const {
  const int64_t n = side / block_size;
  std::vector<Block> blocks;
  for (int64_t index = 0; index < batch.numel() * n * n; ++index) {
    const Block block(index / (n * n), index / n % n, index % n);
    if (has(block)) blocks.push_back(block);
  }
  batch.resize(batch.size() + 2, side);
  return Layout::from_blocks(batch, block_size, blocks);
}

std::string line_of(Form form, const std::string& name, const std::vector<Figure>& figures,
                    const std::string& runner) {
  std::string line = form == Form::json ? fmt::format(R"({{"case": "{}/{}")", name, runner) : name;
  for (const auto& [key, value, decimals] : figures) {
    line += form == Form::json ? fmt::format(R"(, "{}": )", key) : fmt::format(" {}=", key);
    line += fmt::format("{:.{}f}", value, decimals);
  }
  return form == Form::json ? line + '}' : line;
}

double time_forward(const std::function<void()>& call, const BenchmarkOptions& options) {
  const NoGrad no_grad;
  return benchmark(call, options);
}

std::string Times::as_json(const std::string& name) const {
  return line_of(
      Form::json, name,
      {{"fwd_ms", forward}, {"fwd_bwd_ms", with_backward}, whole("useful_flops", useful_flops)});
}

std::string Times::as_text(const std::string& name) const {
  const double tflops = static_cast<double>(useful_flops) / forward / 1e9;
  return line_of(Form::text, name,
                 {{"fwd_ms", forward}, {"fwd_bwd_ms", with_backward}, {"fwd_tflops", tflops, 0}});
}

std::string by_density(const std::string& name, const std::function<Times()>& dense,
                       const std::function<Times(uint64_t percent)>& sparse) {
  std::string lines = dense().as_text(name + " dense");
  for (const uint64_t percent : {2, 5, 10, 20, 50, 100}) {
    lines += '\n' + sparse(percent).as_text(fmt::format("{} percent={}", name, percent));
  }
  return lines;
}

Tensor exact_copy(const Tensor& x) { return x.detach().to(Device::cpu()).to(DType::f64); }

void verify_close(const std::string& name, const Tensor& got, const Tensor& expected,
                  double tolerance) {
  const auto error =
      sqrt(sum(pow(exact_copy(got) - expected, 2)) / sum(pow(expected, 2))).item<double>();
  if (std::isnan(error) || error > tolerance)
    throw Error(name + ": relative error " + std::to_string(error));
}

}  // namespace bench
