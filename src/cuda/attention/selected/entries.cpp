#include "cuda/attention/selected/entries.hpp"

#include "core/kernels/attention/selection.hpp"
#include "cuda/runtime/index_faults.hpp"

namespace blksprs::cuda::selected {
namespace {

constexpr auto kFile = "cuda/attention/selected/entries.cuh";
constexpr Kernel<Sorting<>> kSort(kFile, "selection_sort", [](int) {
  return every({{DType::i32, DType::i64}});
});
constexpr Kernel<Units, WholePattern, int32_t*, uint64_t*> kFilter(
    kFile, "selection_filter", [](int) { return every({{FunctionsType::of({})}}); });
constexpr Kernel<Units> kTally(kFile, "selection_tally", [](int) {
  return every({{false, true}});
});
constexpr Kernel<Units, unsigned long long*> kPlace(kFile, "selection_place");
constexpr Kernel<Units, int32_t*> kSortLists(kFile, "selection_sort_lists");
const Listed kListed{&kSort, &kFilter, &kTally, &kPlace, &kSortLists};

/// A pattern's batch axes may lack the heads, or be none.
BatchMap map_from(Shape own, const Shape& batch) {
  own.resize(batch.size(), 1);
  return map_to_groups(own, batch);
}

/// How many neighbouring heads have the same keys and entries.
int64_t sharing_heads(const AttentionProblem& problem, const PatternNode& selection,
                      const CompiledPattern* filter) {
  const auto is_shared = [&](const Shape& batch) {
    return map_from(batch, problem.score.batch)(problem.group() - 1) == 0;
  };
  return is_shared(selection.batch) && (filter == nullptr || is_shared(filter->batch()))
             ? problem.group()
             : 1;
}

Grid over_entries(const Units& units, int64_t per_thread) {
  return early({units.total() * ceil_div(units.entries_per_unit(), per_thread * kBlockThreads)});
}

}  // namespace

Tensor sorted_blocks(const Tensor& blocks, int64_t block_count, int64_t count) {
  const Context context(blocks.device());
  const int64_t rows = blocks.size(0);
  Tensor sorted = context.allocate({rows, count}, DType::i32);
  launch(context, kSort(blocks.dtype()), lanes_per_row(rows, blocks.size(1)),
         {context.use(blocks), rows, static_cast<int>(blocks.size(1)),
          static_cast<int>(block_count), context.use<int32_t>(sorted), static_cast<int>(count),
          per_device<IndexFaults>(context).channel(context), SelectionKernels::kSelectedOp});
  return sorted;
}

WholePattern CompiledPattern::over(const Shape& batch) const {
  return {program_, map_from(this->batch(), batch)};
}

ListedPart::ListedPart(const Context& context, const ScoredProblem& problem,
                       const SelectedPart& part, Direction direction)
    : context_(context),
      problem_(problem),
      selection_(node_of(part.selection)),
      term_(std::get<SelectedTerm>(selection_.term)),
      filter_(part.filter.defined() ? std::make_unique<CompiledPattern>(context, part.filter)
                                    : nullptr),
      cuts_(context, problem, direction, sharing_heads(problem, selection_, filter_.get()),
            term_.count, term_.block_size) {}

Variants ListedPart::kernels() const {
  Variants all = is_listed() ? Variants{kTally(false), kPlace(), kTally(true)} : Variants();
  if (filter_) all.push_back(kFilter(filter_->functions()));
  return all;
}

Shape ListedPart::pack_axes() const {
  Shape packs = problem_.score.batch;
  if (!packs.empty()) packs.back() /= cuts_.pack_heads;
  return packs;
}

Entries ListedPart::given_entries() {
  const int64_t queries = problem_.q.size(2);
  return {held<int32_t>(term_.blocks.kept_on(context_.device())),
          nullptr,
          map_from(selection_.batch, pack_axes()),
          selection_.queries,
          static_cast<int>(selection_.queries - queries),
          term_.count,
          term_.block_size,
          cuts_.pack_heads,
          static_cast<uint32_t>(pack_axes().numel()),
          static_cast<int>(queries),
          static_cast<int>(selection_.keys)};
}

Entries ListedPart::filtered_entries(const Units& units) {
  Entries own = units.entries;
  const Shape packs = pack_axes();
  const int64_t count = packs.numel() * own.queries * term_.count;
  auto* blocks = held<int32_t>(context_.allocate({count}, DType::i32));
  auto* masks = term_.block_size == 1
                    ? nullptr
                    : held<uint64_t>(context_.allocate({count, own.mask_words()}, DType::i64));
  launch(context_, kFilter(filter_->functions()), over_entries(units, 1), units,
         filter_->over(packs), blocks, masks);
  own.blocks = blocks;
  own.masks = masks;
  own.batch = BatchMap(packs, packs);
  own.rows_per_batch = own.queries;
  own.first_query = 0;
  return own;
}

Units ListedPart::units() {
  Units units{given_entries(),
              cuts_.stretch,
              cuts_.stretches,
              static_cast<uint32_t>(ceil_div(selection_.keys, term_.block_size)),
              static_cast<uint32_t>(cuts_.tasks_per_unit),
              cuts_.task_rows};
  if (filter_) units.entries = filtered_entries(units);
  if (!is_listed()) return units;
  const int64_t total = units.total();
  const int64_t bins = total * units.block_count;
  const int64_t tasks = total * units.tasks_per_unit;
  static_assert(sizeof(Bin) == 16 && sizeof(BinTask) == 16);
  auto* zeros =
      held<unsigned long long>(context_.allocate_zeros({2 * (bins + tasks) + total}, DType::i64));
  units.bins = reinterpret_cast<Bin*>(zeros);
  units.tasks = reinterpret_cast<BinTask*>(zeros + 2 * bins);
  const auto room_for_lists = [&] {
    return held<int32_t>(context_.allocate({total, units.entries_per_unit()}, DType::i32));
  };
  units.lists = room_for_lists();
  launch(context_, kTally(false), over_entries(units, Units::kTalliedByThread), units);
  launch(context_, kPlace(), early(thread_per_item(bins)), units, zeros + 2 * (bins + tasks));
  launch(context_, kTally(true), over_entries(units, Units::kTalliedByThread), units);
  if (is_deterministic() && cuts_.tiling.is_backward) {
    int32_t* sorted = room_for_lists();
    launch(context_, kSortLists(), lanes_per_row(bins, kWarpSize), units, sorted);
    units.lists = sorted;
  }
  return units;
}

}  // namespace blksprs::cuda::selected
