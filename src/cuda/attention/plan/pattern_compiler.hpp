// Turns a pattern into a PatternProgram, and holds the memory that the program reads.
#pragma once

#include <cstring>
#include <utility>
#include <vector>

#include "core/layout/layout_impl.hpp"
#include "core/pattern/pattern_node.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/attention/plan/functions.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda {

inline constexpr Kernel<const int64_t*, int64_t, int64_t, int, int64_t, int64_t, IdRange*>
    kIdRanges("cuda/attention/plan/planner.cuh", "plan_id_ranges");

class PatternCompiler {
 public:
  /// For tiles of queries × keys.
  PatternCompiler(const Context& context, const PatternNode& root, PlanRows rows, TileShape shape)
      : context_(context),
        root_(root),
        by_keys_(rows == PlanRows::keys),
        shape_(shape),
        grid_{static_cast<int>(ceil_div(root.queries, shape.rows)),
              static_cast<int>(ceil_div(root.keys, shape.cols))},
        steps_(steps_of(root, {})) {}

  /// The pattern's, but with an extent of 1 wherever no term differs. The program takes its batch
  /// indices over these axes.
  const Shape& batch() const { return batch_; }
  const FunctionsType& functions() const { return type_; }

  /// Call it once. The result is valid for as long as the compiler lives.
  PatternProgram compile() {
    const size_t step_words = steps_.size() * sizeof(PatternStep) / sizeof(uint64_t);
    std::vector<uint64_t> all(step_words);
    for (PatternStep& step : steps_) {
      if (step.kind != PatternStep::kFunction) continue;
      const int n = std::exchange(step.function.member, type_.members[step.function.member]);
      step.function.first_word = static_cast<int>(all.size() - step_words);
      const std::vector<uint64_t> words = type_.words_of(context_, n, *functions_[n], memory_);
      all.insert(all.end(), words.begin(), words.end());
    }
    std::memcpy(all.data(), steps_.data(), steps_.size() * sizeof(PatternStep));
    const Tensor table = context_.upload_constant(all.data(), all.size() * sizeof(uint64_t));
    return {held<PatternStep>(table), static_cast<int>(steps_.size()), shape_, grid_};
  }

 private:
  using Steps = std::vector<PatternStep>;

  /// Where the root's query 0 lies among a term's.
  struct Origin {
    int first_query = 0;
    /// If this is set, its sequence's length is added.
    const EndingsTerm* endings = nullptr;
  };

  /// With the root's number of axes.
  Shape distinct_batch(const PatternNode& node) const {
    if (const auto* term = std::get_if<LastQueriesTerm>(&node.term))
      return distinct_batch(*term->operand);
    if (const auto* term = std::get_if<NotTerm>(&node.term)) return distinct_batch(*term->operand);
    Shape batch = node.batch;
    if (const auto* term = std::get_if<FunctionTerm>(&node.term);
        term != nullptr && !batch.empty()) {
      const Code& code = term->function->formula().code;
      if (!code.uses(Variable::batch)) std::fill(batch.begin(), batch.end() - 1, 1);
      if (!code.uses(Variable::head)) batch.back() = 1;
    }
    batch.resize(root_.batch.size(), 1);
    const auto drop_unless_in = [&](const Shape& left, const Shape& right) {
      for (size_t axis = 0; axis < batch.size(); ++axis) {
        if (left[axis] == 1 && right[axis] == 1) batch[axis] = 1;
      }
    };
    if (const auto* term = std::get_if<BinaryTerm>(&node.term))
      drop_unless_in(distinct_batch(*term->left.node), distinct_batch(*term->right.node));
    if (const auto* term = std::get_if<EndingsTerm>(&node.term))
      drop_unless_in(distinct_batch(*term->operand), sequences_of(*term));
    return batch;
  }

  Shape sequences_of(const EndingsTerm& term) const {
    Shape sequences = term.sequences;
    sequences.resize(root_.batch.size(), 1);
    return sequences;
  }

  PatternStep placed(PatternStep step, Origin origin) {
    step.first_query = origin.first_query;
    if (origin.endings == nullptr) return step;
    step.lengths = held<int64_t>(origin.endings->lengths.kept_on(context_.device()));
    step.sequence = map_to_groups(sequences_of(*origin.endings), batch_);
    return step;
  }

  Steps steps_of(const PatternNode& node, Origin origin) {
    if (const auto* term = std::get_if<LastQueriesTerm>(&node.term)) {
      origin.first_query += static_cast<int>(term->first);
      return steps_of(*term->operand, origin);
    }
    if (const auto* term = std::get_if<EndingsTerm>(&node.term)) {
      origin = {origin.first_query - static_cast<int>(node.queries), term};
      Steps steps = steps_of(*term->operand, origin);
      steps.insert(steps.end(), {placed({PatternStep::kInside}, origin), {PatternStep::kAnd}});
      return steps;
    }
    if (const auto* term = std::get_if<NotTerm>(&node.term)) {
      Steps steps = steps_of(*term->operand, origin);
      steps.push_back({PatternStep::kNot});
      return steps;
    }
    if (const auto* term = std::get_if<BinaryTerm>(&node.term)) {
      Steps steps = steps_of(*term->left.node, origin);
      Steps shorter = steps_of(*term->right.node, origin);
      if (steps.size() < shorter.size()) steps.swap(shorter);
      steps.insert(steps.end(), shorter.begin(), shorter.end());
      steps.push_back({term->is_union ? PatternStep::kOr : PatternStep::kAnd});
      return steps;
    }
    return {step_of(node, origin)};
  }

  PatternStep step_of(const PatternNode& leaf, Origin origin) {
    const Shape batch = distinct_batch(leaf);
    PatternStep step =
        placed({PatternStep::kBand, map_to_groups(batch, batch_), leaf.queries, leaf.keys}, origin);
    const Device device = context_.device();
    if (const auto* band = std::get_if<BandTerm>(&leaf.term)) {
      step.band = *band;
    } else if (const auto* segments = std::get_if<SegmentTerm>(&leaf.term)) {
      step.kind = PatternStep::kSegments;
      step.query_ids = held<int64_t>(segments->ids->query_ids.kept_on(device));
      step.key_ids = segments->ids->are_shared
                         ? step.query_ids
                         : held<int64_t>(segments->ids->key_ids.kept_on(device));
      if (origin.endings == nullptr) {
        step.query_ranges = id_ranges(step.query_ids, batch.numel(), leaf.queries,
                                      origin.first_query, shape_.rows, grid_.rows);
      }
      step.key_ranges =
          id_ranges(step.key_ids, batch.numel(), leaf.keys, 0, shape_.cols, grid_.cols);
    } else if (const auto* blocks = std::get_if<LayoutTerm>(&leaf.term)) {
      describe(blocks->layout, step);
    } else if (const auto* flags = std::get_if<FlagTerm>(&leaf.term)) {
      step.kind = PatternStep::kFlags;
      step.layout = {context_, flags->layout};
      step.flags = held<uint8_t>(flags->flags.on(device));
    } else if (const auto* term = std::get_if<FunctionTerm>(&leaf.term)) {
      step.kind = PatternStep::kFunction;
      step.function = {
          static_cast<int>(functions_.size()),
          static_cast<uint32_t>(leaf.batch.empty() ? 1 : batch[leaf.batch.size() - 1])};
      functions_.push_back(term->function.get());
    } else if (const auto* chosen = std::get_if<SelectedTerm>(&leaf.term)) {
      step.kind = PatternStep::kSelected;
      step.selection = {held<int32_t>(chosen->blocks.kept_on(device)),
                        static_cast<int>(chosen->count), static_cast<int>(chosen->block_size)};
    } else if (const auto* boxes = std::get_if<NeighborhoodTerm>(&leaf.term)) {
      step.kind = PatternStep::kNeighborhood;
      step.neighborhood = *boxes;
    } else {
      step.kind = PatternStep::kBitmap;
      const auto& bitmap = std::get<BitmapTerm>(leaf.term);
      step.words = held<uint64_t>(bitmap.words.kept_on(device));
      if (bitmap.cells.defined()) step.cells = held<MaskCell>(bitmap.cells.on(device));
    }
    return step;
  }

  void describe(const Layout& layout, PatternStep& step) {
    const auto& impl = impl_of(layout);
    if (impl.bits.defined()) {
      step.kind = PatternStep::kBitmap;
      step.words = held<uint64_t>(impl.bits.kept_on(context_.device()));
      step.log_size = log2_of(impl.block_size);
      return;
    }
    step.kind = PatternStep::kLayout;
    step.layout = {context_, layout};
    // A short column is sooner searched than the layout is transposed.
    constexpr int kMostSearchedTiles = 1024;
    if (by_keys_ && grid_.rows > kMostSearchedTiles) step.transposed = {context_, layout, true};
  }

  const IdRange* id_ranges(const int64_t* ids, int64_t sequences, int64_t length, int first,
                           int side, int tiles) {
    const int64_t count = sequences * IdRange::levels_for(tiles) * tiles;
    auto* ranges = held<IdRange>(context_.allocate({count, 2}, DType::i64));
    launch(context_, kIdRanges(), early(thread_per_item(count * kWarpSize)), ids, length, first,
           side, tiles, count, ranges);
    return ranges;
  }

  template <class T>
  T* held(const Tensor& x) {
    return context_.use<T>(memory_.emplace_back(x));
  }

  const Context& context_;
  const PatternNode& root_;
  bool by_keys_;
  TileShape shape_;
  TileShape grid_;
  Shape batch_ = distinct_batch(root_);
  std::vector<Tensor> memory_;
  std::vector<const MaskFunction*> functions_;
  Steps steps_;
  const FunctionsType& type_ = FunctionsType::of(functions_);
};

}  // namespace blksprs::cuda
