#include <fmt/core.h>

#include "support.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

/// A pattern, and its definition for checking it: whether query i of a head sees key j.
struct Visibility {
  Pattern pattern;
  std::function<bool(int64_t head, int64_t i, int64_t j)> sees;
  /// The visible ones of a head, on average.
  int64_t pairs;
};
using VisibilityFor = std::function<Visibility(const Shape&)>;

int64_t causal_pairs(int64_t length) { return length * (length + 1) / 2; }

Visibility full(const Shape& shape) {
  return {Pattern::full(shape[2], shape[2]), [](int64_t, int64_t, int64_t) { return true; },
          shape[2] * shape[2]};
}

Visibility causal(const Shape& shape) {
  return {Pattern::causal(shape[2]), [](int64_t, int64_t i, int64_t j) { return j <= i; },
          causal_pairs(shape[2])};
}

VisibilityFor window(int64_t width) {
  return [width](const Shape& shape) -> Visibility {
    return {Pattern::window(shape[2], width),
            [width](int64_t, int64_t i, int64_t j) { return j <= i && i - j < width; },
            causal_pairs(shape[2]) - causal_pairs(shape[2] - width)};
  };
}

Visibility documents(const Shape& shape) {
  const std::vector<int64_t> lengths{3000, 500, 1700, 4100, 900, 2300, 184, 3700};
  std::vector<size_t> start_of;
  int64_t pairs = 0;
  for (const int64_t length : lengths) {
    start_of.resize(start_of.size() + length, start_of.size());
    pairs += causal_pairs(length);
  }
  return {
      Pattern::documents(lengths) & Pattern::causal(shape[2]),
      [start_of](int64_t, int64_t i, int64_t j) { return j <= i && start_of[i] == start_of[j]; },
      pairs};
}

VisibilityFor random_blocks(int size, uint64_t percent = 10, int64_t full_rows = 0) {
  return [=](const Shape& shape) -> Visibility {
    const RandomBlocks blocks{shape[2], size, 1, percent, full_rows};
    const Layout layout = blocks.layout({shape[0], shape[1]});
    return {layout,
            [=](int64_t head, int64_t i, int64_t j) {
              return blocks.has({head, i / size, j / size});
            },
            layout.block_count() * size * size / (shape[0] * shape[1])};
  };
}

/// Random q, k, v and incoming gradient.
struct Problem {
  explicit Problem(const Shape& shape, DType dtype = DType::bf16)
      : dout(Tensor::randn(shape, {dtype, Device::cuda()})) {
    for (Tensor& x : qkv) x = Tensor::randn(shape, dout.options()).set_requires_grad();
  }

  Tensor forward(const Pattern& pattern) const {
    return attention(qkv[0], qkv[1], qkv[2], pattern);
  }
  std::vector<Tensor> backward(const Tensor& out) const { return gradients(out, qkv, dout); }

  Tensor dout;
  std::vector<Tensor> qkv{3};
};

/// Checks the last head's first and last rows, and some between, against the CPU in f64. The
/// gradient arrives at those rows alone, so that dk and dv can be checked whole.
void verify(const std::string& name, const Problem& problem, const Visibility& visibility) {
  constexpr int64_t kSamples = 32;
  const Shape shape = problem.dout.shape();
  std::vector<int64_t> rows;
  Problem sampled = problem;
  sampled.dout = Tensor::zeros(shape, problem.dout.options());
  for (int64_t n = 0; n < kSamples; ++n) {
    rows.push_back(n * (shape[2] - 1) / (kSamples - 1));
    sampled.dout[-1][-1][rows.back()].copy_(problem.dout[-1][-1][rows.back()]);
  }
  const Tensor out = sampled.forward(visibility.pattern);
  const std::vector<Tensor> grads = sampled.backward(out);

  const auto head = [](const Tensor& x) { return exact_copy(x[-1][-1]); };
  const auto sample = [&](const Tensor& x) {
    return index_select(head(x), 0, Tensor::from_vector(rows, {kSamples}, DType::i64));
  };
  const std::vector exact{sample(problem.qkv[0]).set_requires_grad(),
                          head(problem.qkv[1]).set_requires_grad(),
                          head(problem.qkv[2]).set_requires_grad()};
  const Pattern pattern = Pattern::from_predicate(kSamples, shape[2], [&](int64_t n, int64_t j) {
    return visibility.sees(shape[0] * shape[1] - 1, rows[n], j);
  });
  const Tensor expected = attention(exact[0], exact[1], exact[2], pattern);
  expected.backward(sample(problem.dout));
  for (const auto& [got, wanted] : {std::pair(sample(out), expected),
                                    {sample(grads[0]), exact[0].grad()},
                                    {head(grads[1]), exact[1].grad()},
                                    {head(grads[2]), exact[2].grad()}}) {
    verify_close(name, got, wanted, 2e-2);
  }
}

Times measure(const std::string& name, const Shape& shape, const VisibilityFor& visibility_for,
              DType dtype = DType::bf16) {
  const Problem problem(shape, dtype);
  const Visibility visibility = visibility_for(shape);
  verify(name, problem, visibility);
  return {time_forward([&] { problem.forward(visibility.pattern); }),
          benchmark([&] { problem.backward(problem.forward(visibility.pattern)); }),
          4 * shape[0] * shape[1] * visibility.pairs * shape[3]};
}

Workload with_peers(const std::string& workload, const Shape& shape,
                    const VisibilityFor& visibility) {
  return {"attention/" + workload,
          [=](const std::string& name) { return measure(name, shape, visibility).as_json(name); }};
}

Workload other_shape(const std::string& workload, const Shape& shape,
                     const VisibilityFor& visibility, DType dtype = DType::bf16) {
  return {"shapes/" + workload, [=](const std::string& name) {
            return measure(name, shape, visibility, dtype).as_text(name);
          }};
}

Workload deterministic(const std::string& workload, const Shape& shape,
                       const VisibilityFor& visibility) {
  return {"deterministic/" + workload, [=](const std::string& name) {
            set_deterministic(true);
            const Times times = measure(name, shape, visibility);
            set_deterministic(false);
            return times.as_text(name);
          }};
}

Workload densities(int size, const Shape& shape) {
  return {
      fmt::format("density/random-b{}", size), [=](const std::string& name) {
        return by_density(
            name, [&] { return measure(name, shape, full); },
            [&](uint64_t percent) { return measure(name, shape, random_blocks(size, percent)); });
      }};
}

/// The first call pays for building the pattern and planning its tiles.
std::string million_tokens(const std::string& name) {
  const Shape shape{1, 1, 1 << 20, 64};
  const Problem problem(shape);
  const auto call = [&] {
    problem.backward(problem.forward(Pattern::window(shape[2], 512)));
    synchronize();
  };
  synchronize();
  const double first = benchmark(call, {.device = Device::cpu(), .warm_up = 0, .rounds = 1});
  const size_t peak = memory_stats().peak_reserved >> 20;
  const double later = benchmark(call, {.device = Device::cpu()});
  verify(name, problem, window(512)(shape));
  return fmt::format("{}: first call {:.0f} ms, later calls {:.1f} ms, peak {} MiB", name, first,
                     later, peak);
}

}  // namespace

std::vector<Workload> attention_workloads() {
  return {with_peers("causal-d128", {2, 16, 8192, 128}, causal),
          with_peers("causal-d64", {2, 16, 8192, 64}, causal),
          with_peers("short-d64", {64, 6, 256, 64}, causal),
          with_peers("window-d64", {2, 16, 16384, 64}, window(1024)),
          with_peers("documents-d128", {1, 16, 16384, 128}, documents),
          with_peers("random-b128", {1, 16, 16384, 128}, random_blocks(128)),
          with_peers("random-b64", {1, 16, 16384, 128}, random_blocks(64)),
          with_peers("random-b32", {1, 16, 8192, 64}, random_blocks(32)),
          with_peers("random-b16", {1, 16, 8192, 64}, random_blocks(16)),
          densities(128, {1, 16, 16384, 128}),
          densities(64, {1, 16, 16384, 128}),
          densities(32, {1, 16, 8192, 64}),
          densities(16, {1, 16, 8192, 64}),
          other_shape("causal-f16", {2, 16, 8192, 128}, causal, DType::f16),
          other_shape("causal-d96", {2, 16, 8192, 96}, causal),
          other_shape("causal-d160", {2, 8, 8192, 160}, causal),
          other_shape("causal-1000", {16, 16, 1000, 128}, causal),
          other_shape("causal-1024", {16, 16, 1024, 128}, causal),
          other_shape("causal-5000", {3, 16, 5000, 128}, causal),
          other_shape("window-1000", {32, 16, 1000, 64}, window(300)),
          other_shape("window-5000", {6, 16, 5000, 64}, window(1000)),
          other_shape("full-rows-b128", {1, 16, 16384, 128}, random_blocks(128, 10, 2)),
          other_shape("full-rows-b64", {1, 16, 16384, 128}, random_blocks(64, 10, 2)),
          other_shape("full-rows-b16", {1, 16, 8192, 64}, random_blocks(16, 10, 2)),
          deterministic("causal-d128", {2, 16, 8192, 128}, causal),
          deterministic("causal-d256", {2, 8, 8192, 256}, causal),
          deterministic("short-d64", {64, 6, 256, 64}, causal),
          deterministic("window-d64", {2, 16, 16384, 64}, window(1024)),
          deterministic("random-b64", {1, 16, 16384, 128}, random_blocks(64)),
          deterministic("random-b32", {1, 16, 8192, 64}, random_blocks(32)),
          deterministic("random-b16", {1, 16, 8192, 64}, random_blocks(16)),
          {"shapes/million-tokens", million_tokens}};
}

}  // namespace bench
