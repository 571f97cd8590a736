#include "cuda/attention/plan/functions.hpp"

#include "core/runtime/fail.hpp"
#include "core/runtime/lasting.hpp"
#include "cuda/runtime/index_faults.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/attention/plan/functions.cuh";
constexpr Kernel<Values, int64_t, void*> kSummarise(kFile, "plan_summarise_table", [](int) {
  return every({{DType::f64, DType::i64}});
});
constexpr Kernel<FunctionView, const uint64_t*, int64_t, int, int, FaultChannel> kCheck(
    kFile, "plan_check_lookups");
const Listed kListed{&kSummarise};

constexpr size_t kMostWordsInRegisters = 24;

/// All that a function's source depends on: its code, and its tables' types.
using Structure = std::pair<Code, std::vector<DType>>;

FunctionsType written(const std::vector<Structure>& structures) {
  FunctionsType type;
  std::string members;
  std::string visits;
  for (auto own = structures.begin(); own != structures.end(); ++own) {
    const auto first = std::ranges::find(structures, *own);
    const int n = type.members.emplace_back(first - structures.begin());
    if (first != own) {
      type.words.push_back(type.words[n]);
      continue;
    }
    const auto& [code, table_types] = *own;
    SourceWriter writer(code, table_types, DType::f64);
    const std::array result{code.size() - 1};
    const auto body = [&](Arithmetic arithmetic) {
      const std::string statements = writer.statements(arithmetic, result);
      return formatted("{}    return {};\n", statements,
                       writer.operand(result[0], "bool", arithmetic));
    };
    const std::string sees = body(Arithmetic::accurate);
    const std::string bound = body(Arithmetic::bounds);
    members += formatted(
        "  struct Function{} : Words<{}> {{\n"
        "  template <class At> __device__ bool sees(At& at) const {{\n{}  }}\n"
        "  __device__ IntegerBounds bound(MaskRegion& at) const {{\n{}  }}\n  }};\n",
        n, std::min(writer.words().size(), kMostWordsInRegisters), sees, bound);
    visits += formatted(
        "    if (view.member == {0}) f(function_at<Function{0}>(words + view.first_word));\n", n);
    type.words.push_back(writer.words());
  }
  members += formatted(
      "  template <class F> __device__ static void visit(const FunctionView& view, const u64* "
      "words, F f) {{\n{}  "
      "}}\n",
      visits);
  type.name = structures.empty()
                  ? "NoFunctions"
                  : formatted("Functions_{:016x}", std::hash<std::string>()(members));
  type.source = formatted("struct {} {{\n{}}};\n", type.name, members);
  return type;
}

}  // namespace

const FunctionsType& FunctionsType::of(std::span<const MaskFunction* const> functions) {
  std::vector<Structure> structures;
  for (const MaskFunction* function : functions) {
    Structure& own = structures.emplace_back(function->formula().code, std::vector<DType>());
    for (const Tensor& table : function->formula().tables) own.second.push_back(table.dtype());
  }
  static const Lasting<std::vector<Structure>, FunctionsType> types;
  return types.get(structures, [&] { return written(structures); });
}

std::vector<uint64_t> FunctionsType::words_of(const Context& context, int n,
                                              const MaskFunction& function,
                                              std::vector<Tensor>& memory) const {
  std::vector<Tensor> tables;
  std::vector<const void*> summaries;
  for (const auto& [values, summary] : function.tables()) {
    tables.push_back(memory.emplace_back(values.on(context.device())));
    summaries.push_back(context.use(memory.emplace_back(summary.on(context.device()))));
  }
  return words_for(context, words[n], function.formula().numbers, tables, summaries);
}

Tensor summary_of(const Tensor& table) {
  const Context context(table.device());
  const int64_t cells = TableSummary::first_cell(table.numel(), TableSummary::kLevels);
  Tensor summary = context.allocate({cells, 2}, DType::i64);
  launch(context, kSummarise(is_floating(table.dtype()) ? DType::f64 : DType::i64),
         early(thread_per_item(cells * kWarpSize)), {context, table}, table.numel(),
         context.use(summary));
  return summary;
}

Variant lookup_check_kernel(const FunctionsType& type) { return kCheck(type); }

void check_lookups(const MaskFunction& mask) {
  constexpr int64_t kStripQueries = 64;
  const Context context(mask.device());
  const FunctionsType& type = FunctionsType::of(std::array{&mask});
  std::vector<Tensor> memory;
  const std::vector<uint64_t> words = type.words_of(context, 0, mask, memory);
  const Tensor uploaded = context.upload_constant(words.data(), words.size() * sizeof(uint64_t));
  const auto [batch, heads, queries, keys] = mask.extents();
  launch(context, kCheck(type),
         thread_per_item(batch * heads * ceil_div(queries, kStripQueries) * kWarpSize),
         {0, static_cast<uint32_t>(heads)}, context.use<uint64_t>(uploaded), batch * heads, queries,
         keys, per_device<IndexFaults>(context).channel(context));
}

}  // namespace blksprs::cuda
