#include "cuda/dense/fusion/row_writer.hpp"

#include "core/runtime/fail.hpp"
#include "core/runtime/lasting.hpp"

namespace blksprs::cuda {
namespace {

std::vector<DType> table_types(const FusedCall& call) {
  std::vector<DType> types(call.tables.size());
  std::ranges::transform(call.tables, types.begin(), &Tensor::dtype);
  return types;
}

/// Array n is `x{n}` in the source, the reduction that is value n is `fold{n}`, and `u{n}` is a
/// value that is computed once for a row.
class RowWriter {
 public:
  RowWriter(const FusedCall& call, const RowTiling& tiling)
      : call_(call), arrays_(tiling.arrays), form_(tiling.form), inputs_(std::ssize(call.inputs)) {}

  FusedType write() {
    std::string extents;
    for (int axis = 0; axis < form_.axes; ++axis) extents += next_word("i64") + ", ";
    size_t most_folds = 1;
    for (const auto& stage : fusion_.stages) most_folds = std::max(most_folds, stage.size());
    std::string before_steps =
        formatted("Row<Tile, {}, {}> row(grid, {{{}}});\n", form_.axes, most_folds, extents);
    if (std::ranges::count(arrays_, Access::turned, &Array::access) > 0)
      before_steps +=
          formatted("const decltype(row) turned(grid, {{{}}}, {});\n", extents, form_.turned_rows);
    std::string step;
    std::string after_steps;
    for (int n = 0; n < std::ssize(arrays_); ++n) {
      (arrays_[n].accumulates ? before_steps : step) += declaration(n);
      if (arrays_[n].accumulates && form_.is_held)
        after_steps += formatted("x{}.store(columns);\n", n);
    }
    if (!after_steps.empty()) before_steps += "const Piece columns = row.own_piece();\n";
    if (form_.aligned_with >= 0)
      step += formatted("row.align_with(x{}.start());\n", form_.aligned_with);
    if (form_.is_held)
      step += "const Piece piece = row.own_piece();\n" + loads(fusion_.results, {}) + after_loads_;
    for (int stage = 0; stage < std::ssize(fusion_.stages); ++stage) step += reductions(stage);
    step += results_of_rows();
    step += results_of_columns();

    const std::string members = formatted(
        "using Tile = RowTile<{}, {}, {}, Lanes({}), {}>;\n"
        "static constexpr int kBlocks = {};\n"
        "static constexpr int kFirst = {};\n"
        "__device__ void run(const RowGrid& grid, Checked& faults) const {{\n"
        "{}do {{\n{}}} while ({});\n{}}}\n",
        form_.pack_width, form_.packs, form_.aligned_with >= 0, static_cast<int>(form_.lanes),
        form_.threads, form_.blocks, writer_.words().size(), before_steps, step,
        form_.steps ? "row.step()" : "false", after_steps);
    const std::string name = formatted("Fused_{:016x}", std::hash<std::string>()(members));
    const int near = std::min(static_cast<int>(writer_.words().size()) + words_, kMostFusedWords);
    return {{name, formatted("struct {} : FusedWith<{}> {{\n{}}};\n", name, near, members)},
            writer_.words(),
            code_.may_fault()};
  }

 private:
  std::string next_word(std::string_view type) {
    return formatted("word<{}, kFirst + {}>()", type, words_++);
  }
  int result_in(int array) const { return fusion_.results[array - inputs_]; }

  std::string declaration(int n) {
    const Array& array = arrays_[n];
    const auto is_it = [n](const Instruction& step) {
      return step.form == Instruction::kInput && step.which == n;
    };
    const auto input = static_cast<int>(std::ranges::find_if(code_, is_it) - code_.begin());
    if (array.access == Access::none) {
      const bool is_read = input < code_.size();
      const bool is_real = is_read && code_[input].kind == ValueKind::floating;
      const std::string number = next_word(is_real ? to_string(call_.real) : "i64");
      if (is_read) given_[input] = number;
      return "";
    }
    const std::string data = next_word(formatted("{}*", array.dtype));
    const std::string stride = next_word("i64");
    std::string strides;
    const std::string along_steps = formatted("word<i64, kFirst + {}>()", words_);
    for (int axis = 0; axis < form_.axes; ++axis) strides += next_word("i64") + ", ";
    const std::string form =
        formatted("Tile, {}, Access({})", array.dtype, static_cast<int>(array.access));
    const std::string place =
        formatted("({}.start_in({}, {{{}}}), {});\n",
                  array.access == Access::turned ? "turned" : "row", data, strides, stride);
    if (n < inputs_) {
      // Threads that hold sums are too few to keep the memory busy by their loads alone.
      if (form_.steps && array.access == Access::packed)
        after_loads_ += formatted("x{}.prefetch(piece, row.rows_ahead() * {});\n", n, along_steps);
      given_[input] = formatted("x{}.get<{}>(n)", n, writer_.type_of(input));
      if (array.access == Access::turned)
        after_loads_ += formatted("x{}.turn<{}>();\n", n, form_.turned_rows);
      return formatted("Reader<{}> x{}{}", form, n, place);
    }
    const std::string writer =
        formatted("Writer<{}, {}> x{}{}", form, writer_.type_of(result_in(n)), n, place);
    return array.accumulates && !form_.is_held
               ? formatted("{}Reader<{}> s{}{}", writer, form, n, place)
               : writer;
  }

  /// Of the inputs from which `values` are computed, given `totals`.
  std::string loads(std::span<const int> values, std::span<const int> totals) const {
    const std::vector<bool> needed = code_.needed_for(values, totals);
    std::string text;
    for (int value = 0; value < code_.size(); ++value) {
      const Instruction& step = code_[value];
      if (needed[value] && step.form == Instruction::kInput && arrays_[step.which].has_columns())
        text += formatted("x{}.load({});\n", step.which,
                          arrays_[step.which].access == Access::turned
                              ? formatted("row.turned_piece<{}>()", form_.turned_rows)
                              : "piece");
    }
    return text;
  }

  /// Whether a value is the same for a whole row, and cannot be a fault.
  std::vector<bool> uniform_values() const {
    std::vector<bool> uniform;
    for (const Instruction& step : code_) {
      const auto value = static_cast<int>(uniform.size());
      const bool inherits = step.form != Instruction::kLoad && !step.is(Variable::column) &&
                            !code_.may_fault(value) &&
                            std::ranges::all_of(step.operands, [&](int x) { return uniform[x]; });
      uniform.push_back(step.form == Instruction::kInput
                            ? !arrays_[step.which].has_columns()
                            : step.form == Instruction::kReduction || inherits);
    }
    return uniform;
  }

  /// Computes the uniform functions that `values` need. The compiler would repeat the long ones for
  /// each element.
  std::string hoisted_for(std::span<const int> values) {
    const std::vector<bool> needed = code_.needed_for(values, totals_);
    std::vector<int> hoisted;
    std::string declarations;
    std::string assignments;
    for (int value = 0; value < code_.size(); ++value) {
      if (!needed[value] || !uniform_[value] || code_[value].form != Instruction::kFunction ||
          given_.contains(value))
        continue;
      hoisted.push_back(value);
      declarations += formatted("{} u{};\n", writer_.type_of(value), value);
      assignments += formatted("u{0} = v{0};\n", value);
    }
    if (hoisted.empty()) return "";
    const std::string text =
        formatted("{}{{\n{}}}\n", declarations, for_the_row(hoisted) + assignments);
    for (const int value : hoisted) given_[value] = formatted("u{}", value);
    return text;
  }

  std::string for_the_row(std::span<const int> values) {
    return "constexpr int n = 0;\nElement at = row.whole(faults);\n" +
           writer_.statements(Arithmetic::accurate, values, given_);
  }

  /// Computes `values` for each of a thread's elements. `use` follows for each element, and `first`
  /// and `last` go with each piece.
  std::string pass(int stage, std::span<const int> values, const std::string& first,
                   const std::string& use, const std::string& last) {
    const std::string hoisted = hoisted_for(values);
    const std::string elements = formatted(
        "{}#pragma unroll\nfor (int n = 0; n < Tile::kCount; ++n) {{\n"
        "Element at = row.element(piece, n, faults);\n{}{}}}\n{}",
        first, writer_.statements(Arithmetic::accurate, values, given_), use, last);
    if (form_.is_held) return hoisted + elements;
    return formatted(
        "{}#pragma unroll 1\n"
        "for (i64 number = row.first_piece({}); number < grid.pieces; number += "
        "grid.splits.value()) {{\n"
        "const Piece piece = row.piece(number);\nif (piece.is_past_the_end()) break;\n{}{}}}\n",
        hoisted, stage, loads(values, totals_), elements);
  }

  std::string reductions(int stage) {
    std::vector<int> terms;
    std::string folds;
    std::string adding;
    std::string settling;
    for (const int value : fusion_.stages[stage]) {
      const std::string_view type = writer_.type_of(value);
      terms.push_back(code_[value].operands[0]);
      folds += formatted("Fold<ReduceOp({}), {}> fold{};\n", code_[value].which, type, value);
      adding +=
          formatted("fold{}.add(at.is_real, {});\n", value, writer_.value_as(terms.back(), type));
      if (!form_.is_held) settling += formatted("fold{}.settle();\n", value);
    }
    std::string text = folds + pass(stage, terms, "", adding, settling);
    std::string list = form_.is_held ? "" : formatted("{}, {}", stage, totals_.size());
    for (const int value : fusion_.stages[stage]) {
      list += formatted("{}fold{}", list.empty() ? "" : ", ", value);
      given_[value] = formatted("fold{}.value()", value);
      totals_.push_back(value);
    }
    text += formatted("row.{}({});\n", form_.is_held ? "total" : "long_total", list);
    return form_.is_held ? text : formatted("{}if (row.ends_with({})) continue;\n", text, stage);
  }

  std::string value_in(int array) {
    return writer_.value_as(result_in(array), writer_.type_of(result_in(array)));
  }

  std::string results_of_rows() {
    std::vector<int> values;
    std::string stores;
    for (auto n = static_cast<int>(inputs_); n < std::ssize(arrays_); ++n) {
      if (arrays_[n].has_columns()) continue;
      values.push_back(result_in(n));
      stores += formatted("*x{}.start() = convert<{}>({});\n", n, arrays_[n].dtype, value_in(n));
    }
    if (values.empty()) return "";
    return formatted("if (row.leads()) {{\n{}}}\n", for_the_row(values) + stores);
  }

  std::string results_of_columns() {
    std::vector<int> values;
    std::string first;
    std::string use;
    std::string stores;
    for (auto n = static_cast<int>(inputs_); n < std::ssize(arrays_); ++n) {
      if (!arrays_[n].has_columns()) continue;
      values.push_back(result_in(n));
      if (arrays_[n].accumulates && form_.is_held) {
        use += formatted("if (at.is_real) x{}[n] += {};\n", n, value_in(n));
        continue;
      }
      std::string value = value_in(n);
      if (arrays_[n].accumulates) {  // in memory, since the row is too long for the registers
        first += formatted("s{}.load(row.written_piece(number));\n", n);
        value += formatted(" + s{}.get<{}>(n)", n, call_.real);
      }
      use += formatted("x{}[n] = {};\n", n, value);
      stores += formatted("x{}.store(piece);\n", n);
    }
    return values.empty()
               ? ""
               : pass(static_cast<int>(fusion_.stages.size()), values, first, use, stores);
  }

  const FusedCall& call_;
  const std::vector<Array>& arrays_;
  const RowForm& form_;
  int64_t inputs_;
  const Fusion& fusion_ = call_.fusion;
  const Code& code_ = fusion_.code;
  std::vector<DType> table_types_ = table_types(call_);
  SourceWriter writer_{code_, table_types_, call_.real};
  std::vector<bool> uniform_ = uniform_values();
  std::map<int, std::string> given_;
  std::vector<int> totals_;
  std::string after_loads_;
  int words_ = 0;
};

template <class T>
void append_bytes(std::string& key, const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  key.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

}  // namespace

Variant FusedType::variant() const {
  static constexpr Kernel<RowGrid, FusedWith<>> kFusedRows(
      "cuda/dense/fusion/fusion.cuh", "fused_rows", [](int) { return Variants(); });
  return kFusedRows(*this);
}

const FusedType& FusedType::of(const FusedCall& call, const RowTiling& tiling) {
  static const Lasting<std::string, FusedType> types;
  std::string key;
  key.reserve(64);
  append_bytes(key, reinterpret_cast<uintptr_t>(&call.fusion));
  append_bytes(key, tiling.form);
  key += static_cast<char>(call.inputs.size());
  for (const Array& array : tiling.arrays)
    key += static_cast<char>(static_cast<int>(array.dtype) << 4 |
                             static_cast<int>(array.access) << 1 | (array.accumulates ? 1 : 0));
  for (const Tensor& table : call.tables) key += static_cast<char>(table.dtype());
  return types.get(key, [&] { return RowWriter(call, tiling).write(); });
}

}  // namespace blksprs::cuda
