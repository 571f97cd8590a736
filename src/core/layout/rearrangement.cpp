#include "core/layout/rearrangement.hpp"

#include <algorithm>
#include <numeric>

#include "core/kernels/backend.hpp"
#include "core/layout/layout_impl.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs {
namespace {

/// Calls `visit(target block, piece)` for each part of a source block that lands in one target
/// block of `size`. The piece's target is not yet set.
template <class Visit>
void for_each_piece(const Layout& source, int64_t size, const Placement& place, Visit visit) {
  const auto& from = impl_of(source);
  Piece piece{};
  const Send send = [&](const Rectangle& part, const Place& to) {
    for (int64_t i = 0; i < part.height; i += piece.height) {
      piece.source_row = static_cast<int32_t>((part.corner.row + i) % from.block_size);
      piece.target_row = static_cast<int32_t>((to.row + i) % size);
      piece.height = static_cast<int32_t>(std::min(part.height - i, size - piece.target_row));
      for (int64_t j = 0; j < part.width; j += piece.width) {
        piece.source_col = static_cast<int32_t>((part.corner.col + j) % from.block_size);
        piece.target_col = static_cast<int32_t>((to.col + j) % size);
        piece.width = static_cast<int32_t>(std::min(part.width - j, size - piece.target_col));
        visit(Block(to.batch, (to.row + i) / size, (to.col + j) / size), piece);
      }
    }
  };
  for (const Block& block : source.blocks()) {
    const Place corner{block.batch, block.row * from.block_size, block.col * from.block_size};
    place({corner, std::min<int64_t>(from.block_size, from.rows() - corner.row),
           std::min<int64_t>(from.block_size, from.cols() - corner.col)},
          send);
    ++piece.source;
  }
}

}  // namespace

Rearrangement Rearrangement::plan(std::string_view op, Move move, const Layout& source,
                                  const Destination& destination, Sums sums,
                                  const Placement& place) {
  static Cache<Rearrangement> cache;
  const int size = destination.block_size;
  const int64_t target_id = destination.layout.defined() ? impl_of(destination.layout).id : 0;
  const CacheKey key{static_cast<int64_t>(move), impl_of(source).id, id_of_list(destination.shape),
                     size, target_id};
  return cache.get(key, [&] {
    const auto plan = std::make_shared<Plan>();
    plan->source = source;
    plan->target = destination.layout;
    plan->sums = sums;
    if (!plan->target.defined()) {
      grid_shape(op, destination.shape, size);  // refuses an absurd shape before any work
      std::vector<Block> reached;
      for_each_piece(source, size, place,
                     [&](const Block& block, const Piece&) { reached.push_back(block); });
      plan->target = Layout::from_blocks(destination.shape, size, reached);
    }
    for_each_piece(source, size, place, [&](const Block& block, Piece piece) {
      piece.target = static_cast<int32_t>(impl_of(plan->target).find(block));
      if (piece.target >= 0) plan->pieces.push_back(piece);
    });
    Rearrangement result;
    result.plan_ = plan;
    return result;
  });
}

Rearrangement Rearrangement::reversed() const {
  Rearrangement result = *this;
  result.backwards_ = !backwards_;
  return result;
}

size_t Rearrangement::bytes() const {
  return 3 * plan_->pieces.size() * sizeof(Piece) + impl_of(source()).bytes() +
         impl_of(target()).bytes();
}

PieceTable Rearrangement::build_table(Device device) const {
  std::vector<Piece> pieces = plan_->pieces;
  std::vector<int64_t> offsets(target().block_count() + 1);
  PieceTable table;
  int64_t area = 0;
  for (Piece& piece : pieces) {
    if (backwards_) {
      std::swap(piece.source, piece.target);
      std::swap(piece.source_row, piece.target_row);
      std::swap(piece.source_col, piece.target_col);
    }
    ++offsets[piece.target + 1];
    area += int64_t{piece.height} * piece.width;
    table.column_grain =
        std::gcd(table.column_grain, piece.source_col | piece.target_col | piece.width);
  }
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  std::vector<Piece> by_target(pieces.size());
  std::vector<int64_t> next = offsets;
  for (const Piece& piece : pieces) by_target[next[piece.target]++] = piece;
  table.pieces = uploaded_table(by_target, device);
  table.offsets = uploaded_table(offsets, device);
  table.target_shape = values_shape(target());
  table.fills_target = area == table.target_shape.numel();
  return table;
}

PieceTable Rearrangement::table(Device device) const {
  return plan_->tables.get({device.index(), backwards_}, [&] { return build_table(device); });
}

Tensor Rearrangement::operator()(const Tensor& values) const {
  const Device device = values.device();
  const PieceTable pieces = table(device);
  const bool sums = plan_->sums == (backwards_ ? Sums::backward : Sums::forward);
  const BlockKernels& kernels = backend(device).blocks;
  return sums ? kernels.sum_pieces(values, pieces) : kernels.copy_pieces(values, pieces);
}

}  // namespace blksprs
