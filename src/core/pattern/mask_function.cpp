#include "core/pattern/mask_function.hpp"

#include <bit>
#include <deque>
#include <numeric>

#include "core/expr/interpreter.hpp"
#include "core/kernels/attention/attention.hpp"
#include "core/kernels/backend.hpp"
#include "core/pattern/plan.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/op_scope.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs {
namespace {

constexpr auto kMaskOp = "Pattern::from_function";
/// Fewer keys are evaluated sooner than halved again.
constexpr int64_t kLeafKeys = 64;

IntegerBounds bounds_of(Interval range) { return {range.begin, range.end - 1}; }

Region region_of(const PairExtents& extents, int64_t batch, Interval queries, Interval keys) {
  return {IntegerBounds::of(batch / extents[1]), IntegerBounds::of(batch % extents[1]),
          bounds_of(queries), bounds_of(keys)};
}

Region everything(const PairExtents& extents) {
  Region region;
  std::ranges::transform(extents, region.begin(), [](int64_t end) { return bounds_of({0, end}); });
  return region;
}

/// At a power of two, where tiles and a summary's cells end too.
std::array<Interval, 2> halves_of(Interval range) {
  const auto length = static_cast<uint64_t>(range.end - range.begin);
  const int64_t middle = range.begin + static_cast<int64_t>(std::bit_floor(length - 1));
  return {{{range.begin, middle}, {middle, range.end}}};
}

/// Calls `visit(keys, verdict)` for ascending parts of the keys, each settled or small.
template <class Visit>
void bisect(Bounder& bounder, Region region, Interval keys, const Visit& visit) {
  if (keys.begin == keys.end) return;
  region[3] = bounds_of(keys);
  const Verdict verdict = bounder(region);
  if (verdict.is_settled() || keys.end - keys.begin <= kLeafKeys) return visit(keys, verdict);
  for (const Interval half : halves_of(keys)) bisect(bounder, region, half, visit);
}

/// For up to `Interpreter::kMostKeys`.
void evaluate(Interpreter& interpreter, const Region& region, int64_t query, Interval keys) {
  std::array<int64_t, Interpreter::kMostKeys> room;
  const std::span list(room.data(), keys.end - keys.begin);
  std::iota(list.begin(), list.end(), keys.begin);
  interpreter.run({region[0].least, region[1].least, query, list});
}

void evaluate_what_may_fault(Bounder& bounder, Interpreter& interpreter, const Region& region) {
  if (!bounder(region).may_fault) return;
  const auto range = [&](size_t axis) {
    return Interval{region[axis].least, region[axis].most + 1};
  };
  const auto length = [&](size_t axis) { return region[axis].most - region[axis].least + 1; };
  const size_t axis = length(0) > 1 ? 0 : length(1) > 1 ? 1 : length(2) > length(3) ? 2 : 3;
  if (axis >= 2 && length(axis) <= Interpreter::kMostKeys) {
    for (int64_t query = region[2].least; query <= region[2].most; ++query)
      evaluate(interpreter, region, query, range(3));
    return;
  }
  for (const Interval half : halves_of(range(axis))) {
    Region part = region;
    part[axis] = bounds_of(half);
    evaluate_what_may_fault(bounder, interpreter, part);
  }
}

/// Equal for equal functions, but for what their tables hold.
int64_t hash_of(const Formula& formula, const PairExtents& extents) {
  std::vector<int64_t> words(extents.begin(), extents.end());
  for (const Instruction& step : formula.code) {
    words.insert(words.end(), {step.form, static_cast<int64_t>(step.kind), step.which, -1});
    words.insert(words.end(), step.operands.begin(), step.operands.end());
  }
  for (const auto& [real, integer] : formula.numbers)
    words.insert(words.end(), {std::bit_cast<int64_t>(real), integer});
  for (const Tensor& table : formula.tables)
    words.insert(words.end(), table.shape().begin(), table.shape().end());
  return static_cast<int64_t>(std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)}));
}

}  // namespace

MaskFunction::MaskFunction(Formula formula, const PairExtents& extents)
    : formula_(std::move(formula)), extents_(extents) {
  for (Tensor& table : formula_.tables) {
    table = copy_of(table, table.dtype());
    tables_.push_back(
        {SealedTensor(table), SealedTensor(backend(table.device()).attention.summarise(table))});
  }
  id_ = device().is_cpu() && !tables_.empty() ? fresh_id() : hash_of(formula_, extents_);
}

Device MaskFunction::device() const {
  return tables_.empty() ? Device::cpu() : tables_.front().values.device();
}

const Formula& MaskFunction::on_host() const {
  std::call_once(downloaded_, [&] {
    host_formula_ = formula_;
    for (size_t n = 0; n < tables_.size(); ++n) host_formula_.tables[n] = tables_[n].values.host();
  });
  return host_formula_;
}

Bounder MaskFunction::reading_bounder() const {
  std::vector<const void*> summaries;
  summaries.reserve(tables_.size());
  for (const Table& table : tables_) summaries.push_back(table.summary.host().data<void>());
  return {formula_, std::move(summaries)};
}

bool MaskFunction::cannot_fault() const {
  return !Bounder(formula_, {})(everything(extents_)).may_fault;
}

void MaskFunction::check_on_host() const {
  Bounder bounder = reading_bounder();
  Interpreter interpreter(on_host());
  evaluate_what_may_fault(bounder, interpreter, everything(extents_));
}

Intervals MaskFunction::visible_keys(int64_t batch, int64_t query, Interval keys) const {
  const Region region = region_of(extents_, batch, {query, query + 1}, keys);
  Bounder bounder = reading_bounder();
  std::optional<Interpreter> interpreter;
  Intervals visible;
  bisect(bounder, region, keys, [&](Interval part, Verdict verdict) {
    if (verdict.is_settled())
      return append(visible, part.begin, verdict.all ? part.end : part.begin);
    if (!interpreter) interpreter.emplace(on_host());
    evaluate(*interpreter, region, query, part);
    const int64_t* sees = interpreter->integers(formula_.result());
    for (int64_t key = part.begin; key < part.end; ++key) {
      const int64_t first = key;
      while (key < part.end && sees[key - part.begin] != 0) ++key;
      append(visible, first, key);
    }
  });
  return visible;
}

KeyBounds MaskFunction::bound_keys(int64_t batch, Interval queries) const {
  const Interval keys{0, extents_[3]};
  Bounder bounder = reading_bounder();
  KeyBounds bounds;
  bisect(bounder, region_of(extents_, batch, queries, keys), keys,
         [&](Interval part, Verdict verdict) {
           if (verdict.some) append(bounds.some, part.begin, part.end);
           if (verdict.all) append(bounds.all, part.begin, part.end);
         });
  return bounds;
}

PlanCapacity MaskFunction::capacity(TileShape shape) const {
  // Room for this many pairs' masks costs less than counting would.
  constexpr int64_t kFewPairs = int64_t{1} << 27;
  const auto [batch, heads, queries, keys] = extents_;
  const int64_t tiles = ceil_div(queries, shape.rows) * ceil_div(keys, shape.cols);
  if (batch * heads * tiles <= kFewPairs / shape.mask_words() / 64)
    return {batch * heads * tiles, batch * heads * tiles};
  struct Counted : PlanCapacity {
    static size_t bytes() { return 0; }
  };
  static Cache<Counted> counts;
  const PlanCapacity each =
      counts.get({id_, shape.rows, shape.cols}, [&] { return Counted{count_tiles(shape)}; });
  return {batch * heads * each.tiles, batch * heads * each.partial};
}

/// For any one head. Each strip of rows gets a fixed number of tries, wide parts first, because
/// what depends on an unread table stays in doubt however small it is cut.
PlanCapacity MaskFunction::count_tiles(TileShape shape) const {
  constexpr int kTries = 128;
  const auto [batch, heads, queries, keys] = extents_;
  const int64_t height = round_up(128, shape.rows);
  Bounder bounder = device().is_cpu() ? reading_bounder() : Bounder(formula_, {});
  Region region = everything(extents_);
  PlanCapacity count{0, 0};
  for (int64_t top = 0; top < queries; top += height) {
    region[2] = bounds_of({top, std::min(top + height, queries)});
    const int64_t rows = ceil_div(region[2].most + 1 - top, shape.rows);
    std::deque<Interval> open{{0, ceil_div(keys, shape.cols)}};
    for (int tries = 0; !open.empty(); open.pop_front()) {
      const Interval cols = open.front();
      region[3] = bounds_of({cols.begin * shape.cols, std::min(cols.end * shape.cols, keys)});
      const Verdict verdict = bounder(region);
      const int64_t width = cols.end - cols.begin;
      if (!verdict.is_settled() && width > 1 && tries + 2 <= kTries) {
        tries += 2;
        for (const Interval half : halves_of(cols)) open.push_back(half);
      } else if (verdict.some) {
        count = {count.tiles + rows * width, count.partial + (verdict.all ? 0 : rows * width)};
      }
    }
  }
  return count;
}

Pattern Pattern::from_function(const Shape& shape,
                               const std::function<Expr(const AttentionPair&)>& sees) {
  if (shape.size() < 2) fail(kMaskOp, "expected a shape [batch..., queries, keys], got {}", shape);
  check_pattern_lengths(kMaskOp, shape.end()[-2], shape.back());
  check_extents(kMaskOp, leading(shape, 2));
  if (!sees) fail_undefined(kMaskOp, "sees");
  const PairExtents extents = pair_extents(shape);
  const Expr result = sees(traced_pair(extents[2], extents[3]));
  if (node_of(result).kind != ValueKind::boolean) {
    fail(kMaskOp, "expected the function to return a boolean, such as a comparison, got {}: {}",
         name_of(node_of(result).kind), to_string(result));
  }
  Formula formula = formula_of(kMaskOp, result, extents);
  if (formula.code.uses(Variable::score))
    fail(kMaskOp, "a mask cannot depend on the score, as {} does", to_string(result));
  const bool has_pairs = std::ranges::count(extents, 0) == 0;
  const OpScope scope("from_function", std::span<const Tensor>(formula.tables));
  if (!formula.tables.empty())
    check_tables(kMaskOp, formula, formula.tables[0].device(), has_pairs);

  const auto function = std::make_shared<const MaskFunction>(std::move(formula), extents);
  if (has_pairs && !function->cannot_fault())
    backend(function->device()).attention.check_every_pair(*function);
  return pattern_of({fresh_id(), leading(shape, 2), false, extents[2], extents[3],
                     FunctionTerm{function}, std::make_shared<GpuPlans>()});
}

}  // namespace blksprs
