#include "support/support.hpp"

#include <cmath>

#include "core/runtime/settings.hpp"

namespace blksprs::testing {

Tensor values(const Numbers& numbers) { return values(numbers, {numbers.size()}); }

Tensor values(const Numbers& numbers, const Shape& shape) {
  return Tensor::from_vector(numbers, shape, DType::f64);
}

Tensor integers(const Numbers& numbers) { return values(numbers).to(DType::i64); }

void check_close(const Tensor& got, const Tensor& expected, double tolerance) {
  REQUIRE(got.shape() == expected.shape());
  const Numbers found = numbers_of(got);
  const Numbers wanted = numbers_of(expected);
  const auto agree = [&](double a, double b) {
    if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
    return std::abs(a - b) <= tolerance * std::max(1.0, std::abs(b));
  };
  const auto first = std::mismatch(found.begin(), found.end(), wanted.begin(), agree);
  if (first.first != found.end()) {
    FAIL_CHECK("element ", first.first - found.begin(), " is ", *first.first, ", not ",
               *first.second);
  }
}

void check_ok(const CheckReport& report) { CHECK_MESSAGE(report.ok, report.message); }

void check_error(const std::string& text, const char* expression,
                 const std::function<void()>& call) {
  INFO(std::string(expression));
  try {
    call();
    FAIL_CHECK("no Error was thrown");
  } catch (const Error& error) {
    const std::string message = error.what();
    CHECK_MESSAGE(message.find(text) != std::string::npos, message, " lacks: ", text);
  }
}

Layout random_layout(const Shape& shape, int block_size, double density) {
  const Shape grid = Layout::full(shape, block_size).grid().shape();
  return Layout::from_grid(Tensor::rand(grid) < density, block_size, shape);
}

Tensor stored_elements(const Layout& layout) {
  return to_dense(BlksprsTensor::ones(layout, DType::boolean));
}

void on_kernels(const std::vector<KernelChoice>& choices, const std::function<void()>& check) {
  struct Restore {
    ~Restore() {
      mma_sync_forced() = forced;
      set_deterministic(deterministic);
    }
    bool forced = mma_sync_forced();
    bool deterministic = is_deterministic();
  } const before;
  for (const KernelChoice& choice : choices) {
    INFO("tile ", choice.tile, ", mma.sync ", choice.mma_sync, ", deterministic ",
         choice.deterministic);
    set_deterministic(before.deterministic || choice.deterministic);
    mma_sync_forced() = before.forced || choice.mma_sync;
    const TileGuard guard(choice.tile);
    check();
  }
}

}  // namespace blksprs::testing
