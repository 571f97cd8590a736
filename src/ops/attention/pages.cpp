// Attention over pages. A back end reads them in place if it can and no gradient is wanted.
// Otherwise they are copied out, which makes the call an ordinary one.
#include "blksprs/ops/pages.hpp"

#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/fuse.hpp"
#include "core/kernels/dense/indexing.hpp"
#include "core/pattern/pattern_node.hpp"
#include "ops/attention/problem.hpp"
#include "ops/dense/elementwise/in_place.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

/// [kv heads, rows, size].
Shape rows_of(const Tensor& pool) {
  return {pool.size(0), pool.size(1) * pool.size(2), pool.size(3)};
}

Paging paging_of(const KeyPages& pages) {
  return {contiguous_of(pages.table()), contiguous_of(pages.lengths()), pages.keys().size(2)};
}

/// The pools' row for each sequence's first `count` tokens, or -1 for an absent one.
Tensor places_of(const KeyPages& pages, int64_t count) {
  check_pattern_lengths(kPagesOp, 0, count);
  const Tensor& table = pages.table();
  const int64_t size = pages.keys().size(2);
  const auto up_to = [&](int64_t end) { return counted(end, table.device()); };
  const Tensor pool = up_to(pages.keys().size(1));
  const auto place = [&](const Expr& sequence, const Expr& length, const Expr& token) {
    const Expr entry = floor_divide(token, size);
    const Expr page = lookup(table, sequence, minimum(entry, table.size(1) - 1));
    const Expr is_present = (token < length) & (entry < table.size(1)) & (page >= 0);
    return where(is_present, lookup(pool, where(is_present, page, 0)) * size + token % size, -1);
  };
  return fuse(place, up_to(table.size(0)).unsqueeze(1), pages.lengths().unsqueeze(1), up_to(count));
}

Tensor gathered(const Tensor& pool, const Tensor& places) {
  const OpScope scope("gather_pages", pool, places);
  const Shape shape{pool.size(0), places.size(0), places.size(1), pool.size(3)};
  if (shape.numel() == 0) return allocate(shape, pool.dtype(), pool.device()).transpose(0, 1);
  const Tensor index = reshaped(places, {1, places.numel(), 1});
  const IndexingKernels& kernels = backend(pool.device()).indexing;
  const auto backward = [&kernels, index, rows = rows_of(pool),
                         whole = pool.shape()](const Tensor& dy) {
    const Tensor stack = reshaped(dy, {rows[0], index.numel(), rows[2]});
    return Gradients{reshaped(kernels.scatter_add(nullptr, stack, index, rows[1]), whole)};
  };
  const Tensor tokens = kernels.gather(nullptr, reshaped(pool, rows_of(pool)), index);
  return attach_gradient(reshaped(tokens, shape), {pool}, backward).transpose(0, 1);
}

void copy_out(const KeyPages& pages, PreparedAttention& prepared) {
  auto& [x, problem] = prepared;
  const Shape scores = concatenated(leading(x.q.shape(), 1), {x.k.size(2)});
  const Tensor places = places_of(pages, scores.back());
  problem.k = (x.k = gathered(pages.keys(), places).to(x.q.dtype())).detach();
  problem.v = (x.v = gathered(pages.values(), places).to(x.q.dtype())).detach();
  const Tensor of_queries = filled({scores[0], scores[2]}, 0, DType::i64, x.q.device());
  const Tensor of_keys = fuse([](const Expr& place) { return minimum(place, 0); }, places);
  problem.pattern = problem.pattern & segment_pattern(of_queries, of_keys);
  problem.pattern_batch = check_pattern_fits("attention", problem.pattern, scores, x.k.size(1));
}

}  // namespace

KeyPages::KeyPages(Tensor keys, Tensor values, Tensor table, Tensor lengths)
    : keys_(std::move(keys)),
      values_(std::move(values)),
      table_(std::move(table)),
      lengths_(std::move(lengths)) {
  for (const auto& [name, pool] : {std::pair("keys", keys_), std::pair("values", values_)}) {
    check_floating(kPagesOp, name, pool);
    if (pool.dim() != 4 || pool.numel() == 0 || rows_of(pool)[1] > kLongestPattern) {
      fail(kPagesOp, "expected {} [kv heads, pages, page size, size] with 1 to {} tokens, got {}",
           name, kLongestPattern, pool.shape());
    }
  }
  check_shape(kPagesOp, "values", values_,
              concatenated(leading(keys_.shape(), 1), {values_.size(3)}));
  check_dtype(kPagesOp, "values", values_, keys_.dtype());
  check_dtype(kPagesOp, "table", table_, DType::i32);
  check_dtype(kPagesOp, "lengths", lengths_, DType::i32);
  if (table_.dim() != 2 || table_.size(1) == 0)
    fail(kPagesOp, "expected a table [batch, 1 or more], got {}", table_.shape());
  check_shape(kPagesOp, "lengths", lengths_, {table_.size(0)});
  check_device(kPagesOp, "values", values_, keys_.device());
  check_device(kPagesOp, "table", table_, keys_.device());
  check_device(kPagesOp, "lengths", lengths_, keys_.device());
}

void KeyPages::write(const Tensor& k, const Tensor& v) const {
  constexpr auto kOp = "KeyPages::write";
  const OpScope scope(kOp, k, v, keys_, values_, table_, lengths_);
  check_min_rank(kOp, "k", k, 2);
  const auto checked = [&](std::string_view name, const Tensor& x, const Tensor& pool) {
    check_shape(kOp, name, x, {table_.size(0), pool.size(0), k.size(-2), pool.size(3)});
    check_floating(kOp, name, x);
    check_device(kOp, name, x, pool.device());
    check_unrecorded(kOp, name, x);
    check_writable(kOp, pool);
    if (!reshaped_strides(pool.shape(), pool.strides(), rows_of(pool)))
      fail(kOp, "expected pools whose pages and tokens can be merged into one axis without a copy");
    const bool is_apart = !may_overlap(x, keys_) && !may_overlap(x, values_);
    return is_apart && x.dtype() == pool.dtype() ? x : copy_of(x, pool.dtype());
  };
  const std::array tokens{checked("k", k, keys_), checked("v", v, values_)};
  if (k.numel() == 0) return;
  backend(k.device())
      .attention.write_pages(paging_of(*this),
                             {reshaped(keys_, rows_of(keys_)), reshaped(values_, rows_of(values_))},
                             tokens);
  mark_changed(keys_);
  mark_changed(values_);
}

Tensor KeyPages::gather_keys(int64_t count) const {
  return gathered(keys_, places_of(*this, count));
}

Tensor KeyPages::gather_values(int64_t count) const {
  return gathered(values_, places_of(*this, count));
}

Tensor attention(const Tensor& q, const KeyPages& pages, const Pattern& pattern,
                 const AttentionOptions& options) {
  constexpr auto kOp = "attention";
  const OpScope scope(kOp, q, pages.keys(), pages.values(), pages.table(), pages.lengths());
  const DType dtype = autocast_type(kOp, "q", q);
  const int64_t batch = pages.table().size(0);
  if (q.dim() != 4 || q.size(0) != batch)
    fail(kOp, "expected q to be [{}, heads, queries, d] for these pages, got {}", batch, q.shape());
  check_operand(kOp, "the pages", pages.keys(), dtype, q.device());
  check_defined(kOp, "pattern", pattern);
  const Tensor nothing = allocate({}, dtype, q.device());
  const auto stand_in = [&](const Tensor& pool) {
    return strided_view(nothing, {batch, pool.size(0), pattern.shape().back(), pool.size(3)},
                        Shape(4, 0));
  };
  PreparedAttention prepared = prepare_attention(
      kOp, q, stand_in(pages.keys()), stand_in(pages.values()), pattern, options, pages.lengths());

  const auto learns = [](const Tensor& x) { return grad_enabled() && x.requires_grad(); };
  if (options.dropout == 0 && pages.keys().dtype() == dtype && prepared.problem.k.numel() > 0 &&
      !learns(pages.keys()) && !learns(pages.values()) &&
      std::ranges::none_of(prepared.operands.list(), learns)) {
    const auto repeated = [&](const Tensor& pool) {
      const Tensor rows = reshaped(pool, rows_of(pool));
      return strided_view(rows, concatenated({batch}, rows.shape()),
                          concatenated({0}, rows.strides()));
    };
    AttentionProblem in_place = prepared.problem;
    in_place.k = repeated(pages.keys());
    in_place.v = repeated(pages.values());
    in_place.paging = paging_of(pages);
    if (backend(q.device()).attention.reads_pages(in_place))
      return recorded_attention({{prepared.operands.q,
                                  pages.keys(),
                                  pages.values(),
                                  {},
                                  {},
                                  prepared.operands.tables},
                                 in_place},
                                options, false)
          .out;
  }
  copy_out(pages, prepared);
  return recorded_attention(prepared, options, false).out;
}

}  // namespace blksprs
