// In each round a rank receives from those at some distances before it, around the ring of ranks,
// and sends to those at the same distances after it.
#include "distributed/sequence/itinerary.hpp"

#include "core/pattern/excerpt.hpp"

namespace blksprs::distributed {
namespace {

/// What every rank needs of the others.
class Needs {
 public:
  Needs(const Dealing& dealing, const Pattern& pattern, int rank)
      : dealing_(dealing), tiles_(dealing.tokens.size()) {
    std::vector<std::vector<Interval>> wanted(ranks());
    for (int64_t tile = 0; tile < dealing.tile_count(); ++tile) {
      Intervals seen;
      for (const Intervals& own : dealing.seen_by(pattern, tile)) seen = united(seen, own);
      for (const auto& [begin, end] : seen) digest.add(begin * 3 + end);
      digest.add(dealing.owners[tile]);
      std::vector<Interval>& list = wanted[dealing.owners[tile]];
      list.insert(list.end(), seen.begin(), seen.end());
      if (dealing.owners[tile] == rank) own_tiles.emplace_back(tile, std::move(seen));
    }
    counts_.resize(static_cast<size_t>(ranks()) * ranks());
    for (int to = 0; to < ranks(); ++to) {
      std::ranges::sort(wanted[to], {}, &Interval::begin);
      for (const auto& [begin, end] : wanted[to]) append(tiles_[to], begin, end);
      for (const auto& [begin, end] : tiles_[to]) {
        for (int64_t tile = begin; tile < end; ++tile)
          counts_[to * ranks() + dealing.owners[tile]] += dealing.side;
      }
    }
  }

  int ranks() const { return static_cast<int>(tiles_.size()); }

  Intervals tokens(int to, int from) const {
    Intervals all = tiles_[to];
    for (Interval& own : all)
      own = {own.begin * dealing_.side, dealing_.tokens_in(own.end - 1).end};
    return intersected(all, dealing_.tokens[from]);
  }

  /// The distances of each round.
  std::vector<Interval> rounds(int64_t keys_at_once) const {
    std::vector<Interval> all;
    std::vector<int64_t> so_far(2 * static_cast<size_t>(ranks()));
    for (int distance = 1; distance < ranks(); ++distance) {
      std::vector<int64_t> own(so_far.size());
      for (int from = 0; from < ranks(); ++from) {
        const int to = (from + distance) % ranks();
        own[from] = own[ranks() + to] = counts_[to * ranks() + from];
      }
      if (std::ranges::max(own) == 0) continue;
      std::ranges::transform(so_far, own, so_far.begin(), std::plus());
      if (all.empty() || std::ranges::max(so_far) > keys_at_once) {
        all.push_back({distance, distance});
        so_far = own;
      }
      all.back().end = distance + 1;
    }
    return all;
  }

  /// Each tile of the one rank, with the tiles that it sees.
  std::vector<std::pair<int64_t, Intervals>> own_tiles;
  Digest digest;

 private:
  const Dealing& dealing_;
  /// For each rank, the tiles that it sees.
  std::vector<Intervals> tiles_;
  /// In tokens, by receiver and then by sender.
  std::vector<int64_t> counts_;
};

/// From the first to the last row that sees one of the keys.
Interval rows_that_see(const Dealing& dealing, const Needs& needs, const Stretches& keys) {
  Interval rows{-1, -1};
  for (int64_t row = 0; auto [tile, seen] : needs.own_tiles) {
    for (Interval& own : seen) own = {own.begin * dealing.side, own.end * dealing.side};
    const int64_t end = row + dealing.tokens_in(tile).end - dealing.tokens_in(tile).begin;
    if (!keys.places_of(seen).empty()) rows = {rows.begin < 0 ? row : rows.begin, end};
    row = end;
  }
  return rows;
}

}  // namespace

Itinerary::Itinerary(const Dealing& dealing, const Pattern& pattern, int rank,
                     int64_t keys_at_once) {
  const Stretches tokens(dealing.tokens[rank]);
  own = excerpt_of(pattern, tokens, tokens);
  const Needs needs(dealing, pattern, rank);
  digest = needs.digest;
  const int ranks = needs.ranks();
  for (const Interval& distances : needs.rounds(keys_at_once)) {
    const auto between = [&](int to, int from) {
      const int distance = (to - from + ranks) % ranks;
      return distance >= distances.begin && distance < distances.end ? needs.tokens(to, from)
                                                                     : Intervals();
    };
    Round& round = rounds.emplace_back();
    std::vector<Interval> leaving;
    std::vector<Interval> arriving;
    for (int other = 0; other < ranks; ++other) {
      const Intervals rows = tokens.places_of(between(other, rank));
      const Intervals positions = between(rank, other);
      round.sent.push_back(total_length(rows));
      round.received.push_back(total_length(positions));
      leaving.insert(leaving.end(), rows.begin(), rows.end());
      arriving.insert(arriving.end(), positions.begin(), positions.end());
    }
    const Stretches keys(arriving);
    round.sent_rows = SealedTensor(Stretches(leaving).listed());
    round.positions = SealedTensor(keys.listed());
    if (arriving.empty()) continue;
    round.rows = rows_that_see(dealing, needs, keys);
    std::vector<Interval> queries;
    tokens.for_each_piece(round.rows, [&](int64_t, Interval piece) { queries.push_back(piece); });
    round.pattern = excerpt_of(pattern, Stretches(queries), keys);
  }
}

}  // namespace blksprs::distributed
