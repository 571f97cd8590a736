// Moving the elements of one layout to another, as a table of rectangles. Every op that repeats,
// cuts or re-tiles blocks is such a table, and its gradient is the same table backwards.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "core/kernels/sparse/blocks.hpp"
#include "core/runtime/cache.hpp"

namespace blksprs {

/// An element's place; `batch` counts the batch axes flattened.
struct Place {
  int64_t batch;
  int64_t row;
  int64_t col;
};

struct Rectangle {
  Place corner;
  int64_t height;
  int64_t width;
};

/// Says that `part` of a source block goes to the target, with its corner at `place`.
using Send = std::function<void(const Rectangle& part, const Place& place)>;
/// Calls `send` for every part of a stored block, less its padding, that goes somewhere.
using Placement = std::function<void(const Rectangle& block, const Send& send)>;

/// The layout to arrive on: a given one, or all the blocks of a shape in which something lands.
struct Destination {
  Shape shape;
  int block_size;
  Layout layout{};
};

class Rearrangement {
 public:
  /// Which direction may bring several elements to one place, where they are summed.
  enum class Sums { never, forward, backward };

  /// With the source and the destination, this determines a placement.
  enum class Move { fold, repeat, interleave, split, merge };

  /// Cached.
  static Rearrangement plan(std::string_view op, Move move, const Layout& source,
                            const Destination& destination, Sums sums, const Placement& place);

  const Layout& source() const { return backwards_ ? plan_->target : plan_->source; }
  const Layout& target() const { return backwards_ ? plan_->source : plan_->target; }
  Rearrangement reversed() const;
  /// Cached.
  PieceTable table(Device device) const;
  /// The target's values, from the source's; zero where nothing lands.
  Tensor operator()(const Tensor& values) const;
  size_t bytes() const;

 private:
  struct Plan {
    Layout source;
    Layout target;
    Sums sums;
    std::vector<Piece> pieces;
    mutable Cache<PieceTable> tables;
  };

  PieceTable build_table(Device device) const;

  std::shared_ptr<const Plan> plan_;
  bool backwards_ = false;
};

}  // namespace blksprs
