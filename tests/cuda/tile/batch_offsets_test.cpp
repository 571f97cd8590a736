#include "cuda/tile/batch_offsets.cuh"

#include <random>

#include "support/support.hpp"

using namespace blksprs;

TEST_CASE("BatchOffsets agree with a strided loop, for any axes and positions of 32 bits") {
  std::mt19937 random(1);
  int wrong = 0;
  for (size_t trial = 0; trial < 2000; ++trial) {
    Shape shape;
    Shape strides;
    while (shape.size() < trial % (Shape::kMaxRank + 1)) {
      const int64_t room = std::min<int64_t>(UINT32_MAX / shape.numel(), 1 << random() % 31);
      shape.push_back(static_cast<int64_t>(random() % room + 1));
      strides.push_back(static_cast<int64_t>(random() % 3 == 0 ? 0 : random() >> 4));
    }
    const StridedLoop<1> loop(shape, {strides});
    const cuda::BatchOffsets offsets(loop);
    const int64_t count = shape.numel();
    for (const int64_t position : {int64_t{0}, static_cast<int64_t>(random() % count), count - 1})
      wrong += offsets(position) != loop.offsets(position)[0] ? 1 : 0;
  }
  CHECK(wrong == 0);
}
