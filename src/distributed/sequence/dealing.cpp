// The sequence is cut into equal chunks, and each rank gets as many as the others, so that the
// layers beside attention are balanced too. More chunks balance the visible area better, but each
// needs keys from around it. So it takes the fewest that do: one for a window, and two for a causal
// pattern.
#include "distributed/sequence/dealing.hpp"

#include <bit>
#include <numeric>

#include "core/pattern/key_queries.hpp"

namespace blksprs::distributed {
namespace {

/// That of the GPU's kernels.
constexpr int64_t kLargestTileSide = 128;
/// The heaviest rank's area over the mean.
constexpr double kFairLoad = 1.01;

/// Chunks, dealt out among the ranks.
class Hands {
 public:
  /// `before[n]` is the area of the tiles before the n-th.
  Hands(const std::vector<int64_t>& before, int ranks, int64_t each)
      : tiles_(std::ssize(before) - 1), chunks_(ranks * each), hands_(ranks), loads_(ranks) {
    for (int64_t chunk = 0; chunk < chunks_; ++chunk)
      areas_.push_back(before[tiles_of(chunk).end] - before[tiles_of(chunk).begin]);
    std::vector<int64_t> order(chunks_);
    std::iota(order.begin(), order.end(), 0);
    if (each > 1)
      std::ranges::stable_sort(order, std::greater(), [&](int64_t n) { return areas_[n]; });
    // In each round, the rank with the least so far takes the largest that is left.
    std::vector<int> turns(ranks);
    std::iota(turns.begin(), turns.end(), 0);
    for (int64_t n = 0; n < chunks_; ++n) {
      if (n % ranks == 0)
        std::ranges::stable_sort(turns, {}, [&](int rank) { return loads_[rank]; });
      hands_[turns[n % ranks]].push_back(order[n]);
      loads_[turns[n % ranks]] += areas_[order[n]];
    }
    for (int swaps = 0; swaps < 4 * ranks && load() > kFairLoad && relieve_heaviest();) ++swaps;
  }

  double load() const {
    return static_cast<double>(std::ranges::max(loads_) * std::ssize(loads_)) /
           static_cast<double>(std::accumulate(loads_.begin(), loads_.end(), int64_t{0}));
  }

  std::vector<int> owners() const {
    std::vector<int> all(tiles_);
    for (int rank = 0; rank < std::ssize(hands_); ++rank) {
      for (const int64_t chunk : hands_[rank])
        std::fill(all.begin() + tiles_of(chunk).begin, all.begin() + tiles_of(chunk).end, rank);
    }
    return all;
  }

 private:
  Interval tiles_of(int64_t chunk) const {
    return {chunk * tiles_ / chunks_, (chunk + 1) * tiles_ / chunks_};
  }

  /// By the best swap with another rank, if there is one.
  bool relieve_heaviest() {
    const auto heaviest = std::ranges::max_element(loads_) - loads_.begin();
    struct {
      int64_t gain = 0;
      size_t rank = 0;
      int64_t* given = nullptr;
      int64_t* taken = nullptr;
    } best;
    for (int64_t& given : hands_[heaviest]) {
      for (size_t rank = 0; rank < hands_.size(); ++rank) {
        for (int64_t& taken : hands_[rank]) {
          const int64_t moved = areas_[given] - areas_[taken];
          const int64_t gain = std::min(moved, loads_[heaviest] - loads_[rank] - moved);
          if (gain > best.gain) best = {gain, rank, &given, &taken};
        }
      }
    }
    if (best.given == nullptr) return false;
    const int64_t moved = areas_[*best.given] - areas_[*best.taken];
    loads_[heaviest] -= moved;
    loads_[best.rank] += moved;
    std::swap(*best.given, *best.taken);
    return true;
  }

  int64_t tiles_;
  int64_t chunks_;
  std::vector<int64_t> areas_;
  std::vector<std::vector<int64_t>> hands_;
  std::vector<int64_t> loads_;
};

}  // namespace

Dealing::Dealing(const Pattern& pattern, int ranks)
    : length(pattern.shape().back()),
      side(std::clamp<int64_t>(static_cast<int64_t>(std::bit_floor<uint64_t>(length / ranks / 8)),
                               1, kLargestTileSide)),
      tokens(ranks) {
  constexpr int64_t kMostChunksEach = 64;
  const int64_t tiles = ceil_div(length, side);
  const bool is_known = is_static(pattern);
  std::vector<int64_t> before{0};
  for (int64_t tile = 0; tile < tiles; ++tile) {
    int64_t area = 1;  // a tile that sees nothing still takes some time
    for (const Intervals& seen : is_known ? seen_by(pattern, tile) : std::vector<Intervals>())
      area += total_length(seen);
    before.push_back(before.back() + area);
  }
  Hands best(before, ranks, 1);
  for (int64_t each = 2;
       best.load() > kFairLoad && each <= std::min(tiles / ranks, kMostChunksEach); each *= 2) {
    Hands finer(before, ranks, each);
    if (finer.load() * kFairLoad < best.load() || finer.load() <= kFairLoad)
      best = std::move(finer);
  }
  owners = best.owners();
  for (int64_t tile = 0; tile < tiles; ++tile)
    append(tokens[owners[tile]], tokens_in(tile).begin, tokens_in(tile).end);
}

std::vector<Intervals> Dealing::seen_by(const Pattern& pattern, int64_t tile) const {
  const PatternNode& node = node_of(pattern);
  std::vector<Intervals> seen(node.batch.numel());
  for (int64_t batch = 0; batch < std::ssize(seen); ++batch)
    seen[batch] = touched_tiles(bound_keys(node, batch, tokens_in(tile)).some, side);
  return seen;
}

}  // namespace blksprs::distributed
