// What it costs to make a pattern anew in each step, and to spread its keys apart.
#include "attention_setup.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

constexpr int64_t kLength = 16384;
constexpr int64_t kHeads = 16;

using Maker = std::function<Pattern()>;

/// Planning takes the host's time too, so steps are timed in a row and by the wall clock.
Workload fresh(const std::string& label, const std::function<Maker()>& prepare) {
  return {"fresh/" + label, [=](const std::string& name) {
            const Inputs x = qkv({1, kHeads, kHeads, kLength, kLength, 128});
            const Tensor dout = x[0].detach();
            const auto step_ms = [&](const Maker& pattern) {
              constexpr int kSteps = 4;
              const auto steps = [&] {
                for (int n = 0; n < kSteps; ++n)
                  gradients(attention(x[0], x[1], x[2], pattern()), x, dout);
                synchronize();
              };
              return benchmark(steps, {.device = Device::cpu(), .rounds = 5}) / kSteps;
            };
            const Maker make = prepare();
            const double kept = step_ms([pattern = make()] { return pattern; });
            return line_of(Form::text, name, {{"kept_ms", kept}, {"fresh_ms", step_ms(make)}});
          }};
}

Pattern documents() {
  return Pattern::documents({3000, 500, 1700, 4100, 900, 2300, 184, 3700}) &
         Pattern::causal(kLength);
}

Maker from_grid_on(Device device) {
  const Tensor grid = Tensor::rand({1, kHeads, kLength / 64, kLength / 64}, device) < 0.1;
  return [grid]() -> Pattern { return Layout::from_grid(grid, 64); };
}

/// A dilated window beside a plain one with about as many visible pairs.
Workload dilated(int64_t length) {
  return {"dilated/" + std::to_string(length), [=](const std::string& name) {
            const Inputs x = qkv({1, kHeads, kHeads, length, length, 128});
            const Tensor dout = x[0].detach();
            const auto step_ms = [&](const Pattern& pattern) {
              return benchmark([&] { gradients(attention(x[0], x[1], x[2], pattern), x, dout); });
            };
            return line_of(Form::text, name,
                           {{"plain_ms", step_ms(Pattern::window(length, 256))},
                            {"dilated_ms", step_ms(Pattern::dilated_window(length, 256, 16))}});
          }};
}

}  // namespace

std::vector<Workload> pattern_workloads() {
  return {fresh("documents", [] { return documents; }),
          fresh("host-lengths",
                [] {
                  return [lengths = Tensor::full({1}, 9000, DType::i64)] {
                    return Pattern::padded(lengths, kLength) & Pattern::causal(kLength);
                  };
                }),
          fresh("window",
                [] {
                  return [width = int64_t{1024}]() mutable {
                    return Pattern::window(kLength, width++);
                  };
                }),
          fresh("cuda-mask",
                [] {
                  return [mask = documents().mask().to(Device::cuda())] {
                    return Pattern::from_mask(mask);
                  };
                }),
          fresh("cuda-grid", [] { return from_grid_on(Device::cuda()); }),
          fresh("host-grid", [] { return from_grid_on(Device::cpu()); }),
          dilated(kLength),
          dilated(kLength - 5)};
}

}  // namespace bench
