// The channels that need no GPU.
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"
#include "distributed/peers.hpp"

namespace blksprs::distributed {
namespace {

Link::Bytes memory_of(const Tensor& x) {
  if (!x.defined()) return {};
  return {static_cast<std::byte*>(x.data<void>()), bytes_of(x)};
}

class MpiChannel : public Channel {
 public:
  MpiChannel(Peers& peers, Link& link) : peers_(peers), link_(link) {}

 private:
  Transfer all_reduce(const Tensor& x, ReduceOp op) override {
    if (!is_half(x.dtype())) return started(link_.all_reduce(memory_of(x), x.dtype(), op), {x});
    const Tensor wide = copy_of(x, DType::f32);  // MPI has no half types
    return Transfer([x, wide, inner = std::make_shared<Transfer>(all_reduce(wide, op))] {
      inner->finish();
      copy_into(x, wide);
    });
  }

  Transfer broadcast(const Tensor& x, int root) override {
    return started(link_.broadcast(memory_of(x), root), {x});
  }

  Transfer exchange(const Tensors& sent, const Tensors& received) override {
    Tensors all = sent;
    all.insert(all.end(), received.begin(), received.end());
    std::vector<Link::Bytes> bytes(all.size());
    std::ranges::transform(all, bytes.begin(), memory_of);
    return started(
        link_.exchange(std::span(bytes).first(sent.size()), std::span(bytes).last(sent.size())),
        all);
  }

  Transfer started(const Link::Poll& poll, const Tensors& tensors) {
    return Transfer(
        [this, poll, memory = std::make_shared<Tensors>(tensors)] { peers_.await(poll, memory); });
  }

  Peers& peers_;
  Link& link_;
};

class LoneChannel : public Channel {
 public:
  explicit LoneChannel(int rank) : rank_(rank) {}

 private:
  Transfer all_reduce(const Tensor& /*x*/, ReduceOp /*op*/) override { return {}; }
  Transfer broadcast(const Tensor& /*x*/, int /*root*/) override { return {}; }

  Transfer exchange(const Tensors& sent, const Tensors& received) override {
    for (int rank = 0; rank < std::ssize(received); ++rank) {
      if (const Tensor& x = received[rank]; x.defined())
        copy_into(x, rank == rank_ ? sent[rank] : noise_like(x));
    }
    return {};
  }

  /// Zeros would let a GPU run faster than real keys do.
  Tensor noise_like(const Tensor& x) {
    if (!is_floating(x.dtype())) return zeros_like(x);
    if (!noise_.defined() || noise_.numel() < x.numel() || noise_.dtype() != x.dtype() ||
        noise_.device() != x.device())
      noise_ = Tensor::randn({x.numel()}, x.options());
    return reshaped(slice_view(noise_, 0, 0, x.numel()), x.shape());
  }

  int rank_;
  Tensor noise_;
};

}  // namespace

std::unique_ptr<Channel> mpi_channel(Peers& peers, Link& link) {
  return std::make_unique<MpiChannel>(peers, link);
}

std::unique_ptr<Channel> lone_channel(int rank) { return std::make_unique<LoneChannel>(rank); }

}  // namespace blksprs::distributed
