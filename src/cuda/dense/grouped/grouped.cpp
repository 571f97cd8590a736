#include "core/kernels/dense/grouped.hpp"

#include "core/kernels/dense/reduction.hpp"
#include "core/runtime/settings.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/dense/grouped/activation_type.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/index_faults.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/tensor_map.hpp"
#include "cuda/runtime/tuning.hpp"
#include "cuda/tile/aligned_rows.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr std::array kForms{"GroupedForm::by_rows", "GroupedForm::by_rows_turned",
                            "GroupedForm::by_depth"};
std::vector<TemplateArgument> forms() { return {kForms[0], kForms[1], kForms[2]}; }

constexpr auto kFile = "cuda/dense/grouped/grouped.cuh";
constexpr Kernel<const int64_t*, int, int, GroupStart*, FaultChannel> kStarts(kFile,
                                                                              "grouped_starts");
constexpr Kernel<GroupedProduct<>> kTiles(
    kFile, "grouped_matmul_tiles",
    [](int) {
      return every({{DType::f64, DType::f32, DType::f16, DType::bf16}, forms()});
    },
    kTiled);
constexpr Kernel<WgmmaGroupedProduct<>> kWgmma(
    "cuda/dense/grouped/hopper.cuh", "grouped_matmul_wgmma",
    [](int capability) {
      return capability == kHopper ? every({half_types(), forms()}) : Variants();
    },
    kTiled);
const Listed kListed{&kStarts, &kTiles, &kWgmma};

/// A stack of matrices counts as its first.
IndexedRows<void> described(const Context& context, const GroupedRows& rows) {
  const Tensor& x = rows.matrix;
  const int64_t count = rows.index.defined() ? rows.count() : x.size(-2);
  return {{context.use(x), x.strides()[x.dim() - 2], static_cast<int>(count),
           static_cast<int>(x.size(-1))},
          context.use_if_defined<int32_t>(rows.index)};
}

/// What the wgmma kernel does with its sums, in place of writing them.
struct GroupedExit {
  bool adds = false;
  Gating gating = Gating::none;
  const Gate* gate = nullptr;
  Tensor before{};
  Tensor dfactors{};
};

GateArguments<> gate_arguments(const Context& context, const GroupedExit& exit) {
  if (exit.gate == nullptr) return {};
  GateArguments<> arguments{context.use_if_defined(exit.before),
                            context.use_if_defined<float>(exit.gate->factors),
                            context.use_if_defined<float>(exit.dfactors)};
  std::ranges::copy(words_for(context, ActivationType::of(*exit.gate->activation).words,
                              exit.gate->numbers, {}, {}),
                    arguments.words.near);
  return arguments;
}

bool takes_wgmma(const Context& context, DType dtype) {
  return is_half(dtype) && uses_hopper(context);
}

const char* name_of(GroupedForm form) { return kForms.at(static_cast<int>(form)); }

/// Every tensor has aligned rows, but for the result.
void run(GroupedForm form, const GroupedRows& a, const GroupedRows& b, const Tensor& counts,
         const GroupedRows& result, const GroupedExit& exit = {}) {
  const Context context(counts.device());
  const auto groups = static_cast<int>(counts.numel());
  const Tensor starts = context.allocate({groups + 1}, DType::i64);
  launch(context, kStarts(), early({1, kWarpSize}), context.use<int64_t>(counts), groups,
         static_cast<int>(a.count()), context.use<GroupStart>(starts),
         per_device<IndexFaults>(context).channel(context));

  const Tensor c = writable(result.matrix);
  const bool is_by_depth = form == GroupedForm::by_depth;
  const bool on_wgmma = takes_wgmma(context, c.dtype());
  const int tile_cols =
      on_wgmma ? kWgmmaTileCols / (exit.gating == Gating::forward ? 2 : 1) : kPlainTileCols;
  const int64_t rows = is_by_depth ? c.size(-2) : a.count();
  const GroupedProduct<> product{described(context, a),
                                 described(context, b),
                                 described(context, {c, result.index}),
                                 (is_by_depth ? c : b.matrix).strides()[0],
                                 context.use<GroupStart>(starts),
                                 groups,
                                 static_cast<int>(ceil_div(rows, kGroupedTileRows)),
                                 static_cast<int>(ceil_div(c.size(-1), tile_cols))};
  const int64_t most_tiles =
      product.col_tiles * (is_by_depth ? int64_t{product.row_tiles} * groups
                                       : product.row_tiles + std::min<int64_t>(groups, a.count()));
  if (on_wgmma) {
    const TypedVariant<WgmmaGroupedProduct<>> kernel{
        exit.gate == nullptr ? kWgmma(c.dtype(), name_of(form))
                             : gated_variant(c.dtype(), form, exit.gating,
                                             ActivationType::of(*exit.gate->activation))};
    const int b_rows = form == GroupedForm::by_rows_turned ? kWgmmaTileCols / 2 : kWgmmaTileDepth;
    launch(context, kernel, early(persistent_grid(context, kernel, most_tiles)),
           {tensor_map(context, a.matrix, {is_by_depth ? kWgmmaTileDepth : kGroupedTileRows, 64}),
            tensor_map(context, b.matrix, {b_rows, 64}), product, exit.adds,
            gate_arguments(context, exit)});
  } else {
    launch(context, kTiles(c.dtype(), name_of(form)), early({most_tiles}), product);
  }
  write_back(result.matrix, c);
}

GroupedRows with_aligned_rows(const GroupedRows& rows) {
  return {readable(rows.matrix), rows.index};
}

void run_by_rows(const GroupedRows& x, const Tensor& weights, const Tensor& counts,
                 const GroupedRows& result, const GroupedExit& exit = {}) {
  const bool is_turned = weights.strides()[1] == 1 && weights.strides()[2] != 1;
  run(is_turned ? GroupedForm::by_rows_turned : GroupedForm::by_rows, with_aligned_rows(x),
      {readable(is_turned ? transposed_view(weights, 1, 2) : weights)}, counts, result, exit);
}

class Gated : public GatedKernels {
  Activations gate_of_product(const GroupedRows& x, const Tensor& weights, const Tensor& counts,
                              const Gate& gate, bool for_backward) const override {
    const auto rows_of = [&](int64_t cols) {
      return allocate({x.count(), cols}, weights.dtype(), weights.device());
    };
    Activations both{for_backward ? rows_of(weights.size(2)) : Tensor(),
                     rows_of(weights.size(2) / 2)};
    run_by_rows(x, weights, counts, {both.after}, {false, Gating::forward, &gate, both.before});
    return both;
  }

  GateGradients product_through_gate(const GroupedRows& dy, const Tensor& weights,
                                     const Tensor& counts, const Gate& gate,
                                     const Tensor& before) const override {
    const int64_t hidden = weights.size(2);
    const Tensor dbefore = allocate_like(before);
    const Tensor parts =
        gate.factors.defined()
            ? allocate({ceil_div(hidden, kWgmmaTileCols), dy.count()}, DType::f32, before.device())
            : Tensor();
    run_by_rows(dy, weights, counts, {slice_view(dbefore, 1, 0, hidden)},
                {false, Gating::backward, &gate, before, parts});
    return {dbefore, parts.defined() ? column_sums(parts) : parts};
  }
};

class Grouped : public GroupedKernels {
  Tensor multiply(const GroupedRows& x, const Tensor& weights, const Tensor& counts,
                  const Tensor& places) const override {
    Tensor y = allocate({x.count(), weights.size(2)}, weights.dtype(), weights.device());
    run_by_rows(x, weights, counts, {y, places});
    return y;
  }

  Tensor multiply_transposed(const GroupedRows& a, const GroupedRows& b,
                             const Tensor& counts) const override {
    Tensor all = allocate({counts.numel(), a.matrix.size(1), b.matrix.size(1)}, a.matrix.dtype(),
                          counts.device());
    run(GroupedForm::by_depth, with_aligned_rows(a), with_aligned_rows(b), counts, {all});
    return all;
  }

  Tensor multiply_and_sum(const GroupedRows& x, const Tensor& weights, const Tensor& counts,
                          const Tensor& tokens, int64_t choices) const override {
    // Each addition rounds. Two numbers have one sum in either order.
    const int64_t most_choices = is_deterministic() ? 2 : 8;
    const Context context(weights.device());
    if (!takes_wgmma(context, weights.dtype()) || choices > most_choices ||
        weights.size(2) % 8 != 0)
      return {};
    Tensor y = context.allocate_zeros({x.count() / choices, weights.size(2)}, weights.dtype());
    run_by_rows(x, weights, counts, {y, tokens}, {.adds = true});
    return y;
  }

  const GatedKernels* gated(const Gate& gate, Options options, int64_t hidden) const override {
    static const Gated kernels;
    const bool fits = takes_wgmma(Context(options.device), options.dtype) && hidden % 8 == 0 &&
                      ActivationType::of(*gate.activation).is_short;
    return fits ? &kernels : nullptr;
  }
};

}  // namespace

Variant gated_variant(DType dtype, GroupedForm form, Gating gating, const ActivationType& type) {
  return kWgmma(dtype, name_of(form),
                gating == Gating::forward ? "Gating::forward" : "Gating::backward", type);
}

const GroupedKernels& grouped_kernels() {
  static const Grouped kernels;
  return kernels;
}

}  // namespace blksprs::cuda
