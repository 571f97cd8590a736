#include "cuda/tile/divisor.cuh"

#include <random>

#include "support/support.hpp"

TEST_CASE("a Divisor gives the quotient and the remainder of any number of 32 bits") {
  std::mt19937 random(1);
  int wrong = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const uint32_t power = 1U << trial % 32;
    const std::array values{power, power / 2 + 1, static_cast<uint32_t>(random() % power + 1)};
    const uint32_t by = values.at(trial % values.size());
    const blksprs::cuda::Divisor divisor(by);
    const uint32_t multiple = static_cast<uint32_t>(random()) / by * by;
    for (const uint32_t n : {0U, multiple, multiple - 1, UINT32_MAX})
      wrong += n / divisor != n / by || n % divisor != n % by ? 1 : 0;
  }
  CHECK(wrong == 0);
}
