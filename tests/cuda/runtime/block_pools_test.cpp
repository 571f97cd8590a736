// The allocator's books, which need no GPU.
#include <random>

#include "cuda/runtime/memory/block_pools.hpp"
#include "support/support.hpp"

using blksprs::cuda::BlockPools;

namespace {

constexpr size_t kMiB = 1 << 20;

/// Hands out adjacent segments of memory that is never touched.
class Books {
 public:
  BlockPools::Block take(size_t size, uintptr_t pool, uintptr_t lender) {
    if (const auto cached = pools.take(size, pool, lender)) return *cached;
    const size_t segment = BlockPools::segment_size_for(size);
    reserved += segment;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    auto* data = reinterpret_cast<std::byte*>(std::exchange(next_, next_ + segment));
    return pools.take_from_segment(data, segment, size, pool);
  }
  BlockPools::Block take(size_t size, uintptr_t pool = 0) { return take(size, pool, pool); }

  void release() {
    pools.release_segments([](uintptr_t) { return true; },
                           [&](std::byte*, size_t size) { reserved -= size; });
  }

  BlockPools pools;
  size_t reserved = 0;

 private:
  uintptr_t next_ = kMiB;
};

}  // namespace

TEST_CASE("blocks share segments, and join again when they are free") {
  Books books;
  const std::array blocks{books.take(3 * kMiB), books.take(5 * kMiB), books.take(7 * kMiB)};
  CHECK(books.reserved == 20 * kMiB);
  for (const int n : {0, 2}) books.pools.give_back(blocks[n]);
  books.release();
  CHECK(books.reserved == 20 * kMiB);
  books.pools.give_back(blocks[1]);
  CHECK(books.take(20 * kMiB).size() == 20 * kMiB);
  CHECK(books.reserved == 20 * kMiB);
}

TEST_CASE("a small block never pins a large segment") {
  Books books;
  books.pools.give_back(books.take(1000 * kMiB));
  books.take(512);
  books.take(2 * kMiB);
  books.release();
  CHECK(books.reserved == 512 + 20 * kMiB);
}

TEST_CASE("a pool borrows blocks for good, until it is dissolved") {
  Books books;
  books.pools.give_back(books.take(30 * kMiB));
  books.pools.give_back(books.take(12 * kMiB, 7, 0));
  CHECK(books.reserved == 30 * kMiB);
  CHECK(!books.pools.take(12 * kMiB, 0, 0));
  std::vector<BlockPools::Block> returned;
  books.pools.dissolve(7, 0, [&](BlockPools::Block block) { returned.push_back(block); });
  for (const auto block : returned) books.pools.give_back(block);
  CHECK(books.pools.take(30 * kMiB, 0, 0));
}

TEST_CASE("blocks in use never overlap, and all memory comes back") {
  Books books;
  std::mt19937 random(1);
  std::map<std::byte*, BlockPools::Block> used;
  for (int round = 0; round < 20'000; ++round) {
    if (used.size() > random() % 100) {
      books.pools.give_back(used.extract(std::next(used.begin(), random() % used.size())).mapped());
      continue;
    }
    const size_t size = 512 * (1 + random() % (1 << random() % 19));
    const auto block = books.take(size, random() % 3, 0);
    const auto [entry, is_new] = used.emplace(block.data(), block);
    const auto ends_before_next = [&](auto at) {
      return std::next(at) == used.end() || at->first + at->second.size() <= std::next(at)->first;
    };
    REQUIRE((is_new && block.size() >= size && ends_before_next(entry) &&
             (entry == used.begin() || ends_before_next(std::prev(entry)))));
  }
  for (const auto& [data, block] : used) books.pools.give_back(block);
  std::vector<BlockPools::Block> returned;
  for (const uintptr_t pool : {1, 2})
    books.pools.dissolve(pool, 0, [&](BlockPools::Block block) { returned.push_back(block); });
  for (const auto block : returned) books.pools.give_back(block);
  books.release();
  CHECK(books.reserved == 0);
}
