#include "blksprs/distributed/collectives.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/joining.hpp"
#include "blksprs/ops/reduction.hpp"
#include "distributed/parts.hpp"
#include "ops/support.hpp"

namespace blksprs::distributed {
namespace {

using SharedPeers = std::shared_ptr<Peers>;

Shape with_extent(Shape shape, int axis, int64_t extent) {
  shape[axis] = extent;
  return shape;
}

bool are_equal(const Parts& parts) {
  return std::ranges::count(parts.sizes, parts.sizes[0]) == std::ssize(parts.sizes);
}

std::vector<Tensor> pieces_of(const Tensor& x, const Parts& parts) {
  std::vector<Tensor> pieces = split_view(x, parts.axis, parts.sizes);
  for (Tensor& piece : pieces) piece = contiguous_of(piece);
  return pieces;
}

/// Rank n sends back a tensor like the one that this rank sends itself, but for `arriving`'s axis.
Tensor exchanged(Peers& peers, const std::vector<Tensor>& sent, const Parts& arriving) {
  const Tensor& own = sent[peers.rank];
  std::vector<Tensor> received;
  received.reserve(sent.size());
  for (const int64_t size : arriving.sizes)
    received.push_back(
        allocate(with_extent(own.shape(), arriving.axis, size), own.dtype(), own.device()));
  peers.channel(own.device()).exchange(sent, received).finish();
  return cat(received, arriving.axis);
}

Tensor reduced_copy(Peers& peers, const Tensor& x, ReduceOp op) {
  Tensor y = copy_of(x, x.dtype());
  peers.channel(x.device()).all_reduce(y, op).finish();
  return y;
}

/// Records an op whose closure calls another collective.
Tensor recorded(const SharedPeers& peers, std::string_view op, const Tensor& y, const Tensor& x,
                std::function<Tensor(const Tensor&)> backward) {
  return attach_gradient(y, {x}, [peers, op, backward = std::move(backward)](const Tensor& dy) {
    peers->agree(dy.device(), formatted("the backward pass of {}", op));
    return Gradients{backward(dy)};
  });
}

Tensor summed_part(const SharedPeers& peers, const Tensor& x, const Parts& parts) {
  Channel& channel = peers->channel(x.device());
  const Shape shape = with_extent(x.shape(), parts.axis, parts.sizes[peers->rank]);
  std::vector<Tensor> pieces = split_view(x, parts.axis, parts.sizes);
  Tensor y;
  if (channel.has_rings() && are_equal(parts)) {
    y = allocate(shape, x.dtype(), x.device());
    channel.reduce_scatter(contiguous_of(parts.axis == 0 ? x : stack(pieces)), y).finish();
  } else {
    for (Tensor& piece : pieces) piece = contiguous_of(piece).unsqueeze(0);
    y = sum(exchanged(*peers, pieces, {0, std::vector<int64_t>(peers->size, 1)}), 0).to(x.dtype());
  }
  return recorded(peers, "reduce_scatter", y, x,
                  [=](const Tensor& dy) { return joined_parts(peers, dy, parts); });
}

void check_numbers(std::string_view op, const Tensor& x) {
  check_defined(op, "x", x);
  if (x.dtype() == DType::boolean) fail(op, "expected numbers, got booleans");
}

}  // namespace

Parts Parts::evenly(int axis, int64_t count, int ranks) {
  Parts parts{axis, {}};
  for (int rank = 0; rank < ranks; ++rank)
    parts.sizes.push_back(even_share(count, rank, ranks).size());
  return parts;
}

std::string described(const Tensor& x, int free_axis) {
  std::string extents;
  for (int axis = 0; axis < x.dim(); ++axis)
    extents += (axis > 0 ? ", " : "") + (axis == free_axis ? "any" : std::to_string(x.size(axis)));
  return formatted("{} [{}]{}", x.dtype(), extents,
                   grad_enabled() && x.requires_grad() ? " that learns" : "");
}

Tensor joined_parts(const SharedPeers& peers, const Tensor& x, const Parts& parts) {
  Channel& channel = peers->channel(x.device());
  const Tensor own = contiguous_of(x.detach());
  Tensor y;
  if (channel.has_rings() && are_equal(parts)) {
    y = allocate({peers->size, own.numel()}, x.dtype(), x.device());
    channel.all_gather(own, y).finish();
    const AxisSplit split = split_at(x.shape(), parts.axis);
    y = reshaped(y, {peers->size, split.outer, split.extent * split.inner});
    y = reshaped(transposed_view(y, 0, 1),
                 with_extent(x.shape(), parts.axis, split.extent * peers->size));
  } else {
    y = exchanged(*peers, std::vector(peers->size, own), parts);
  }
  return recorded(peers, "all_gather", y, x,
                  [=](const Tensor& dy) { return summed_part(peers, dy, parts); });
}

Tensor traded_parts(const SharedPeers& peers, const Tensor& x, const Parts& cut,
                    const Parts& joined) {
  return recorded(peers, "all_to_all", exchanged(*peers, pieces_of(x, cut), joined), x,
                  [=](const Tensor& dy) { return traded_parts(peers, dy, joined, cut); });
}

Tensor all_reduce(const ProcessGroup& group, const Tensor& x, Reduce how) {
  constexpr auto kOp = "all_reduce";
  constexpr std::array kNames{"sum", "mean", "max", "min"};
  const OpScope scope(kOp, x);
  check_numbers(kOp, x);
  if (how == Reduce::mean) check_floating(kOp, "x", x);
  const SharedPeers& peers = peers_of(group);
  peers->agree(x.device(), formatted("all_reduce for the {} of {}",
                                     kNames.at(static_cast<int>(how)), described(x)));
  const auto total = [peers](const Tensor& own) {
    return reduced_copy(*peers, own, ReduceOp::sum);
  };
  if (how == Reduce::sum || how == Reduce::mean) {
    // Dividing first keeps the sum within the type's range.
    const Tensor term = how == Reduce::mean ? x / peers->size : x;
    return recorded(peers, kOp, total(term), term, total);
  }
  Tensor y = reduced_copy(*peers, x, how == Reduce::max ? ReduceOp::max : ReduceOp::min);
  if (!grad_enabled() || !x.requires_grad()) return y;
  return recorded(peers, kOp, y, x, [total, wins = x == y](const Tensor& dy) {
    const Tensor shares = total(dy);
    return where(wins, shares / total(wins.to(DType::f32)), 0);
  });
}

Tensor all_gather(const ProcessGroup& group, const Tensor& x, int dim) {
  constexpr auto kOp = "all_gather";
  const OpScope scope(kOp, x);
  check_defined(kOp, "x", x);
  const int axis = axis_of(kOp, dim, x.shape());
  const SharedPeers& peers = peers_of(group);
  return joined_parts(
      peers, x,
      {axis,
       peers->agree(x.device(), formatted("all_gather of {}", described(x, axis)), x.size(axis))});
}

Tensor reduce_scatter(const ProcessGroup& group, const Tensor& x, int dim) {
  constexpr auto kOp = "reduce_scatter";
  const OpScope scope(kOp, x);
  check_numbers(kOp, x);
  const int axis = axis_of(kOp, dim, x.shape());
  const SharedPeers& peers = peers_of(group);
  peers->agree(x.device(), formatted("reduce_scatter along axis {} of {}", axis, described(x)));
  return summed_part(peers, x, Parts::evenly(axis, x.size(axis), peers->size));
}

Tensor broadcast(const ProcessGroup& group, const Tensor& x, int root) {
  constexpr auto kOp = "broadcast";
  const OpScope scope(kOp, x);
  check_defined(kOp, "x", x);
  const SharedPeers& peers = peers_of(group);
  if (root < 0 || root >= peers->size)
    fail(kOp, "expected a root among the {} ranks, got {}", peers->size, root);
  peers->agree(x.device(), formatted("broadcast from rank {} of {}", root, described(x)));
  const Tensor y = copy_of(x, x.dtype());
  peers->channel(x.device()).broadcast(y, root).finish();
  return recorded(peers, kOp, y, x, [peers, root](const Tensor& dy) {
    const Tensor total = reduced_copy(*peers, dy, ReduceOp::sum);
    return peers->rank == root ? total : zeros_like(total);
  });
}

Tensor all_to_all(const ProcessGroup& group, const Tensor& x, int split_dim, int join_dim) {
  constexpr auto kOp = "all_to_all";
  const OpScope scope(kOp, x);
  check_defined(kOp, "x", x);
  const int split = axis_of(kOp, split_dim, x.shape());
  const int join = axis_of(kOp, join_dim, x.shape());
  const SharedPeers& peers = peers_of(group);
  const Parts cut = Parts::evenly(split, x.size(split), peers->size);
  Parts joined{join, peers->agree(x.device(),
                                  formatted("all_to_all from axis {} to axis {} of {}", split, join,
                                            described(x, split == join ? -1 : join)),
                                  x.size(join))};
  if (split == join) std::ranges::fill(joined.sizes, cut.sizes[peers->rank]);
  return traded_parts(peers, x, cut, joined);
}

}  // namespace blksprs::distributed
