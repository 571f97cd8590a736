// Patterns that describe sequences. Their ids are worked out on the device of their arguments.
#include <algorithm>

#include "core/kernels/backend.hpp"
#include "core/kernels/dense/indexing.hpp"
#include "core/pattern/pattern_node.hpp"
#include "core/pattern/plan.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs {
namespace {

using Order = SegmentTerm::Order;

Order order_of(const Tensor& ids) {
  if (ids.device().is_cuda()) return Order::any;
  const std::span all(ids.data<const int64_t>(), ids.numel());
  for (size_t first = 0; first < all.size(); first += ids.size(-1)) {
    if (!std::ranges::is_sorted(all.subspan(first, ids.size(-1)))) return Order::any;
  }
  return Order::ascending;
}

void check_sequences(std::string_view op, std::string_view name, const Tensor& x) {
  check_min_rank(op, name, x, 1);
  check_pattern_lengths(op, x.size(-1), x.size(-1));
}

/// 0 for the first lengths[n] positions of each sequence, and -1 after them.
Tensor padding_ids(const char* op, const Tensor& lengths, int64_t extent) {
  const Device device = lengths.device();
  const Tensor checked = checked_lengths(op, lengths, extent);
  Tensor ids = allocate(concatenated(lengths.shape(), {extent}), DType::i64, device);
  apply(ElementOp::less, DType::i64, ids,
        {counted(extent, device), reshaped(checked, concatenated(lengths.shape(), {1}))});
  apply(ElementOp::sub, DType::i64, ids, {ids, 1});
  return ids;
}

Pattern make_prefix(const Tensor& counts, int64_t length, std::optional<int64_t> shared_id = {}) {
  const Tensor key_ids = padding_ids("Pattern::prefix", counts, length);
  return segment_pattern(zeros_like(key_ids), key_ids, Order::padding, shared_id);
}

}  // namespace

Tensor checked_lengths(const char* op, const Tensor& lengths, int64_t extent) {
  const Device device = lengths.device();
  if (device.is_cpu()) {
    for (const int64_t length : lengths.to_vector<int64_t>()) {
      if (length < 0 || length > extent)
        fail(op, "expected lengths from 0 to {}, got {}", extent, length);
    }
    return copy_of(lengths, DType::i64);
  }
  // Looking each length up among those allowed reports a bad one without waiting for a GPU.
  const Tensor allowed = counted(extent + 1, device);
  return backend(device).indexing.gather(op, reshaped(allowed, {1, extent + 1, 1}),
                                         reshaped(lengths, {1, lengths.numel(), 1}));
}

Pattern segment_pattern(const Tensor& query_ids, const Tensor& key_ids, Order order,
                        std::optional<int64_t> shared_id) {
  const auto ids = std::make_shared<Segments>(query_ids, key_ids);
  if (!shared_id) ids->plans = std::make_shared<GpuPlans>();
  return pattern_of({shared_id.value_or(fresh_id()), leading(query_ids.shape(), 1), true,
                     query_ids.size(-1), key_ids.size(-1), SegmentTerm{ids, order},
                     query_ids.device().is_cuda() ? ids->plans : nullptr});
}

Pattern Pattern::global(const Tensor& is_global) {
  check_sequences("Pattern::global", "is_global", is_global);
  // Every pair but those of two ordinary tokens, which form one segment.
  const Tensor ids = allocate(is_global.shape(), DType::i64, is_global.device());
  apply(ElementOp::neg, DType::i64, ids, {contiguous_as(is_global, DType::boolean)});
  return ~segment_pattern(ids, ids);
}

Pattern Pattern::segments(const Tensor& ids) {
  check_integer("Pattern::segments", "ids", ids);
  check_sequences("Pattern::segments", "ids", ids);
  const Tensor own = copy_of(ids, DType::i64);
  return segment_pattern(own, own, order_of(own));
}

Pattern Pattern::documents(const std::vector<int64_t>& lengths) {
  int64_t total = 0;
  for (const int64_t length : lengths)
    check_pattern_lengths("Pattern::documents", length, total += std::min(length, kLongestPattern));
  const Tensor ids = allocate({total}, DType::i64, Device::cpu());
  auto* next = ids.data<int64_t>();
  for (int64_t document = 0; document < std::ssize(lengths); ++document)
    next = std::fill_n(next, lengths[document], document);
  return segment_pattern(ids, ids, Order::ascending);
}

Pattern Pattern::padded(const Tensor& lengths, int64_t length) {
  constexpr auto kOp = "Pattern::padded";
  check_integer(kOp, "lengths", lengths);
  check_pattern_lengths(kOp, length, length);
  const Tensor ids = padding_ids(kOp, lengths, length);
  return segment_pattern(ids, ids, Order::padding);
}

Pattern Pattern::padded(const Tensor& query_lengths, const Tensor& key_lengths, int64_t queries,
                        int64_t keys) {
  constexpr auto kOp = "Pattern::padded";
  check_integer(kOp, "query_lengths", query_lengths);
  check_integer(kOp, "key_lengths", key_lengths);
  check_shape(kOp, "key_lengths", key_lengths, query_lengths.shape());
  check_device(kOp, "key_lengths", key_lengths, query_lengths.device());
  check_pattern_lengths(kOp, queries, keys);
  return segment_pattern(padding_ids(kOp, query_lengths, queries),
                         padding_ids(kOp, key_lengths, keys), Order::padding);
}

Pattern Pattern::prefix(int64_t length, int64_t count) {
  check_pattern_lengths("Pattern::prefix", length, length);
  if (count < 0) fail("Pattern::prefix", "expected a count of 0 or more, got {}", count);
  count = std::min(count, length);
  // So that its ids reach a GPU only once, and a captured step can make it.
  struct Kept : Pattern {
    size_t bytes() const { return 2 * shape().back() * sizeof(int64_t); }
  };
  static auto* const kept = new Cache<Kept>;  // it may outlive the CUDA runtime
  return kept->get({length, count}, [&] {
    return Kept{make_prefix(uploaded(&count, {}, DType::i64, Device::cpu()), length,
                            shared_pattern_id({kPrefixPattern, length, count}))};
  });
}

Pattern Pattern::prefix(int64_t length, const Tensor& counts) {
  check_integer("Pattern::prefix", "counts", counts);
  check_pattern_lengths("Pattern::prefix", length, length);
  return make_prefix(counts, length);
}

}  // namespace blksprs
