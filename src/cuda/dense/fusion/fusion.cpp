#include "core/kernels/dense/fusion.hpp"

#include <bit>

#include "core/tensor/copy.hpp"
#include "cuda/dense/fusion/row_writer.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/index_faults.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

/// Beyond this, a thread's sum in f32 would drift.
constexpr int64_t kMostSteps = 256;

uint64_t bits_of(const Operand& number, const FusedCall& call, int slot) {
  const auto is_real = [slot](const Instruction& step) {
    return step.form == Instruction::kInput && step.which == slot &&
           step.kind == ValueKind::floating;
  };
  if (!number.is_number()) return 0;
  if (std::ranges::none_of(call.fusion.code, is_real)) return number_as<int64_t>(number);
  return call.real == DType::f64 ? std::bit_cast<uint64_t>(number_as<double>(number))
                                 : std::bit_cast<uint32_t>(number_as<float>(number));
}

std::vector<uint64_t> all_words(const Context& context, const FusedCall& call,
                                const RowTiling& tiling, const FusedType& type) {
  std::vector<uint64_t> words = words_for(context, type.words, call.numbers, call.tables, {});
  words.reserve(words.size() + (tiling.arrays.size() + 1) * (tiling.rows.size() + 2));
  for (const Axis& axis : tiling.rows) words.push_back(axis.extent);
  for (int n = 0; n < std::ssize(tiling.arrays); ++n) {
    const Array& array = tiling.arrays[n];
    if (array.access == Access::none) {
      words.push_back(bits_of(call.inputs[n], call, n));
      continue;
    }
    words.push_back(address_of(array.data));
    words.push_back(tiling.stride(array, tiling.columns));
    for (const Axis& axis : tiling.rows) words.push_back(tiling.stride(array, axis));
  }
  return words;
}

/// How many rows of threads step along the first axis: so many that the GPU holds them all at once.
int64_t groups_for(const Context& context, const Variant& variant, const RowTiling& tiling,
                   bool reduces) {
  const int64_t walked = tiling.rows[0].extent;
  if (!tiling.form.steps) return walked;
  const int threads = tiling.lanes * tiling.rows_in_block;
  const int64_t resident = resident_blocks(context, variant, threads) * tiling.rows_in_block;
  const int64_t beside = tiling.row_count() / walked * tiling.splits;
  // Without barriers, half of them keep the memory busy, and leave half as many sums to add up.
  const int64_t at_once = std::max<int64_t>(resident / beside / (reduces ? 1 : 2), 1);
  const int64_t waves = ceil_div(walked, at_once * kMostSteps);
  return ceil_div(walked, ceil_div(walked, at_once * waves));
}

/// Threads that lie along a row would fetch a sector for each element of a large transposed input.
/// If there is one, this gives the inputs with copies in place of such ones.
std::vector<Operand> untransposed(const FusedCall& call, const RowTiling& tiling) {
  const auto is_awkward = [](const Operand& input) {
    const Tensor& x = input.tensor();
    return x.defined() && x.numel() >= 1 << 18 && x.size(-1) > 1 && x.strides().back() >= 16;
  };
  const bool lies_along =
      tiling.form.lanes != Lanes::across && !(call.fusion.stages.empty() && call.sums.empty());
  if (!lies_along || std::ranges::none_of(call.inputs, is_awkward)) return {};
  std::vector<Operand> inputs;
  for (const Operand& x : call.inputs)
    inputs.push_back(is_awkward(x) ? contiguous_of(x.tensor()) : x);
  return inputs;
}

class Fusions : public FusionKernels {
  std::vector<Tensor> run(const FusedCall& call) const override {
    const Context context(call.device);
    RowTiling tiling(call, context.multiprocessors());
    if (const auto inputs = untransposed(call, tiling); !inputs.empty()) {
      FusedCall easier = call;
      easier.inputs = inputs;
      return run(easier);
    }
    const FusedType& type = FusedType::of(call, tiling);
    const Variant variant = type.variant();
    const int64_t walked = tiling.rows[0].extent;
    const int64_t groups = groups_for(context, variant, tiling, !call.fusion.stages.empty());
    std::vector<Tensor> sums = tiling.allocate_sums(call, groups);
    // The tiling has their addresses, but the allocator must hear of this stream.
    for (const Operand& x : call.inputs) context.use_if_defined(x.tensor());
    for (const Tensor& y : call.outputs) context.use(y);

    FusedWith<> function;  // NOLINT(*-member-init): the kernel takes only what is set
    const std::vector<uint64_t> words = all_words(context, call, tiling, type);
    std::copy_n(words.begin(), std::min<size_t>(words.size(), kMostFusedWords), function.near);
    const Tensor far = words.size() > kMostFusedWords
                           ? context.upload_constant(words.data(), words.size() * sizeof(uint64_t))
                           : Tensor();
    function.all = context.use_if_defined<uint64_t>(far);

    RowGrid grid{tiling.row_count(),
                 tiling.columns.extent,
                 tiling.pieces,
                 tiling.splits,
                 static_cast<int>(ceil_div(walked, groups)),
                 walked};
    if (type.may_fault) grid.faults = per_device<IndexFaults>(context).channel(context);
    const dim3 threads = tiling.form.lanes == Lanes::across
                             ? dim3(tiling.rows_in_block, tiling.lanes)
                             : dim3(tiling.lanes, tiling.rows_in_block);
    const auto enqueue_stage = [&] {
      const int64_t blocks = ceil_div(grid.rows, tiling.rows_in_block) * grid.splits.value();
      std::array<void*, 2> arguments{&grid, &function};  // `launch` would copy all the words
      enqueue(context, variant, early({blocks, threads}), arguments.data());
    };
    Tensor totals;
    if (!tiling.form.is_held && tiling.splits > 1) {
      const auto count =
          std::ranges::count(call.fusion.code, Instruction::kReduction, &Instruction::form);
      totals = context.allocate({count, grid.steps, grid.rows, tiling.splits}, DType::i64);
      grid.totals = context.use<uint64_t>(totals);
      grid.parts = static_cast<int>(tiling.splits);
      for (grid.stage = 0; grid.stage < std::ssize(call.fusion.stages); ++grid.stage)
        enqueue_stage();
      if (!tiling.writes_columns()) grid.splits = 1;
    }
    enqueue_stage();
    return sums;
  }
};

}  // namespace

const FusionKernels& fusion_kernels() {
  static const Fusions kernels;
  return kernels;
}

}  // namespace blksprs::cuda
