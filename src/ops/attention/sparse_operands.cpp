// Attention on sparse q, k and v. They are at most 576 wide, so the kernels take their dense forms.
#include "blksprs/ops/attention.hpp"
#include "blksprs/sparse/conversion.hpp"
#include "core/pattern/pattern_node.hpp"
#include "ops/attention/problem.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

constexpr auto kAttentionOp = "attention";

}  // namespace

Layout attention_layout(const Pattern& pattern, const Shape& result, const Layout& v) {
  const int64_t keys = impl_of(v).rows();
  const Shape scores = concatenated(leading(result, 1), {keys});
  const int64_t groups = impl_of(v).batch_count;
  const int64_t group = leading(result, 2).numel() / std::max<int64_t>(groups, 1);
  const Layout pairs =
      layout_for(kAttentionOp, for_each_head(pattern, scores), scores, v.block_size());
  return Layout::product(pairs.reshape({groups, group, impl_of(pairs).rows(), keys}),
                         v.reshape({groups, 1, keys, result.back()}))
      .reshape(result);
}

BlksprsTensor attention(const BlksprsTensor& q, const BlksprsTensor& k, const BlksprsTensor& v,
                        const Pattern& pattern, const AttentionOptions& options,
                        const Layout& out) {
  const OpScope scope(kAttentionOp, q, k, v);
  for (const auto& [name, x] : {std::pair("q", q), std::pair("k", k), std::pair("v", v)})
    check_defined(kAttentionOp, name, x);
  const Tensor result = attention(to_dense(q), to_dense(k), to_dense(v), pattern, options);
  return to_sparse(result, out.defined() ? expanded(kAttentionOp, out, result.shape())
                                         : attention_layout(pattern, result.shape(), v.layout()));
}

}  // namespace blksprs
