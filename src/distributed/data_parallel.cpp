#include "blksprs/distributed/data_parallel.hpp"

#include "autograd/backward.hpp"
#include "blksprs/distributed/collectives.hpp"
#include "blksprs/nn/layers.hpp"
#include "core/layout/layout_impl.hpp"
#include "distributed/digest.hpp"
#include "distributed/parts.hpp"
#include "ops/support.hpp"

namespace blksprs::distributed {
namespace {

constexpr auto kParallelOp = "DataParallel";

/// The same on all ranks for the same blocks.
int64_t digest_of(const Layout& layout) {
  static Cache<int64_t> digests;
  return digests.get({impl_of(layout).id}, [&] {
    Digest digest;
    for (const Block& block : layout.blocks()) digest.add(impl_of(layout).number_of(block));
    return int64_t{digest.value};
  });
}

std::string described(const nn::NamedParameter& parameter) {
  const Layout& layout = parameter.layout;
  return formatted("\"{}\", {}{}", parameter.name, distributed::described(parameter.tensor),
                   layout.defined() ? formatted(" on layout {:x}", digest_of(layout)) : "");
}

/// Throws, naming the first parameter in which the ranks differ.
void agree_on(Peers& peers, const std::string& call, const std::vector<nn::NamedParameter>& all) {
  std::string text;
  for (const nn::NamedParameter& parameter : all) text += described(parameter);
  const auto digest = static_cast<int64_t>(std::hash<std::string>()(text));
  if (std::ranges::count(peers.agree(call, digest), digest) == peers.size) return;
  for (const nn::NamedParameter& parameter : all)
    peers.agree(formatted("{} with {}", call, described(parameter)));
  peers.agree(formatted("{} with no more parameters", call));
}

/// The gradients of some parameters, side by side.
struct Bucket {
  std::vector<size_t> members;
  int64_t elements = 0;
  /// How many members backward has yet to finish.
  int missing = 0;
  Tensor memory{};
  Transfer transfer{};
};

/// One backward pass. Buckets leave in one order on all ranks: from the last parameter to the
/// first, as backward mostly finishes them.
class GradientMeans {
 public:
  GradientMeans(Peers& peers, std::vector<Tensor> parameters, const Tensor& loss,
                int64_t bucket_bytes)
      : peers_(peers),
        parameters_(std::move(parameters)),
        pass_(loss, parameters_),
        places_(parameters_.size()) {
    // Whether any rank has a gradient, whether any computes one, and whether any does not.
    std::vector<int32_t> flags;
    for (size_t n = 0; n < parameters_.size(); ++n) {
      const bool is_reached = pass_.reaches(n);
      flags.insert(flags.end(),
                   {is_reached || parameters_[n].grad().defined(), is_reached, !is_reached});
    }
    peers_.unite(flags);
    for (size_t n = parameters_.size(); n-- > 0;) {
      if (flags[3 * n] != 0) add_to_bucket(n, bucket_bytes);
      // The ranks' buckets would then leave between different collectives of their graphs.
      if (flags[3 * n + 1] != 0 && flags[3 * n + 2] != 0) overlaps_ = false;
    }
  }

  void run() {
    pass_.run([&](size_t n, const Tensor& grad) {
      write(n, grad);
      --buckets_[places_[n].bucket].missing;
      while (overlaps_ && sent_ < buckets_.size() && buckets_[sent_].missing == 0) send_next();
    });
    while (sent_ < buckets_.size()) send_next();
    for (Bucket& bucket : buckets_) bucket.transfer.finish();
    for (const Bucket& bucket : buckets_) {
      for (const size_t n : bucket.members) replace_gradient(parameters_[n], places_[n].view);
    }
  }

 private:
  struct Place {
    size_t bucket = 0;
    int64_t first = 0;
    /// Undefined until it is written.
    Tensor view{};
  };

  /// Kernels move whole packs only from an aligned start.
  static int64_t room_for(const Tensor& x) { return round_up(x.numel(), 8); }

  void add_to_bucket(size_t n, int64_t bucket_bytes) {
    const Tensor& x = parameters_[n];
    const auto takes_it = [&](const Bucket& bucket) {
      const Tensor& first = parameters_[bucket.members[0]];
      return first.dtype() == x.dtype() && first.device() == x.device() &&
             (bucket.elements + x.numel()) * element_size(x.dtype()) <= bucket_bytes;
    };
    if (buckets_.empty() || !takes_it(buckets_.back())) buckets_.emplace_back();
    Bucket& bucket = buckets_.back();
    bucket.members.push_back(n);
    bucket.missing += pass_.reaches(n) ? 1 : 0;
    places_[n] = {buckets_.size() - 1, bucket.elements};
    bucket.elements += room_for(x);
  }

  /// This rank's term of the mean. `found` may be undefined.
  void write(size_t n, const Tensor& found) {
    const Tensor& x = parameters_[n];
    Place& place = places_[n];
    Bucket& bucket = buckets_[place.bucket];
    if (!bucket.memory.defined())
      bucket.memory = allocate({bucket.elements}, x.dtype(), x.device());
    if (const int64_t gap = room_for(x) - x.numel(); gap > 0)
      fill(slice_view(bucket.memory, 0, place.first + x.numel(), gap), 0);
    place.view = reshaped(slice_view(bucket.memory, 0, place.first, x.numel()), x.shape());
    Tensor total = found.defined() ? found : x.grad();
    if (!total.defined()) return fill(place.view, 0);
    if (found.defined() && x.grad().defined())
      apply(ElementOp::add, x.dtype(), total = place.view, {found, x.grad()});
    apply(ElementOp::mul, x.dtype(), place.view, {total, 1.0 / peers_.size});
  }

  void send_next() {
    Bucket& bucket = buckets_[sent_];
    for (const size_t n : bucket.members) {
      if (!places_[n].view.defined()) write(n, {});
    }
    const Device device = bucket.memory.device();
    peers_.agree(device,
                 formatted("bucket {} of the gradients, of {} elements", sent_++, bucket.elements));
    bucket.transfer = peers_.channel(device).all_reduce(bucket.memory, ReduceOp::sum);
  }

  Peers& peers_;
  std::vector<Tensor> parameters_;
  EarlyLeaves pass_;
  std::vector<Place> places_;
  std::vector<Bucket> buckets_;
  size_t sent_ = 0;
  bool overlaps_ = true;
};

}  // namespace

DataParallel::DataParallel(ProcessGroup group, nn::Module& model,
                           const DataParallelOptions& options)
    : group_(std::move(group)), model_(&model), options_(options) {
  check_positive(kParallelOp, "bucket_bytes", options.bucket_bytes);
  std::vector<nn::NamedParameter> all = model.named_parameters();
  for (nn::NamedParameter& buffer : model.named_buffers()) all.push_back(std::move(buffer));
  agree_on(*peers_of(group_), kParallelOp, all);
  const NoGrad no_grad;
  if (group_.size() == 1) return;
  for (nn::NamedParameter& each : all) each.tensor.copy_(broadcast(group_, each.tensor));
}

void DataParallel::backward(const Tensor& loss) const {
  check_defined("DataParallel::backward", "loss", loss);
  Peers& peers = *peers_of(group_);
  if (peers.size == 1) return loss.backward();
  agree_on(peers, "DataParallel::backward", model_->named_parameters());
  GradientMeans(peers, model_->trainable_parameters(), loss, options_.bucket_bytes).run();
  // So that all ranks grow the same blocks.
  model_->for_each_module([&](const std::string&, const nn::Module& module) {
    const auto* sparse = dynamic_cast<const nn::SparseLinear*>(&module);
    if (Tensor grad = sparse != nullptr ? sparse->watched_gradient() : Tensor(); grad.defined())
      grad.copy_(all_reduce(group_, grad, Reduce::mean));
  });
}

}  // namespace blksprs::distributed
