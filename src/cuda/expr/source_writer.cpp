#include "cuda/expr/source_writer.hpp"

#include <algorithm>
#include <bit>

#include "core/runtime/fail.hpp"

namespace blksprs::cuda {
namespace {

constexpr std::array kVariableNames{"score", "bias", "batch",  "head",
                                    "query", "key",  "column", "columns"};

bool is_decision(const Instruction& step) {
  return step.form == Instruction::kCast
             ? step.kind != ValueKind::floating
             : step.is(ElementOp::floor) || step.is(ElementOp::ceil) || step.is(ElementOp::round) ||
                   (step.form == Instruction::kFunction && is_comparison(step.op()));
}

std::string op_name(ElementOp op) { return formatted("ElementOp({})", static_cast<int>(op)); }

/// The element of the Bounds of a type.
std::string_view bounded(std::string_view type) { return type == "bool" ? "i64" : type; }

void append_to_list(std::string& list, const std::string& item) {
  list += (list.empty() ? "" : ", ") + item;
}

}  // namespace

std::vector<uint64_t> words_for(const Context& context, std::span<const WordSource> sources,
                                std::span<const Number> numbers, std::span<const Tensor> tables,
                                std::span<const void* const> addresses) {
  std::vector<uint64_t> words(sources.size());
  std::ranges::transform(sources, words.begin(), [&](const WordSource& source) -> uint64_t {
    const int n = source.index;
    switch (source.kind) {
      case WordSource::kInteger: return numbers[n].integer;
      case WordSource::kFloat: return std::bit_cast<uint32_t>(static_cast<float>(numbers[n].real));
      case WordSource::kDouble: return std::bit_cast<uint64_t>(numbers[n].real);
      case WordSource::kTable: return reinterpret_cast<uintptr_t>(context.use(tables[n]));
      case WordSource::kExtent: return tables[n].size(source.axis);
      case WordSource::kElements: return tables[n].numel();
      default: return reinterpret_cast<uintptr_t>(addresses[n]);
    }
  });
  return words;
}

SourceWriter::SourceWriter(const Code& code, std::span<const DType> table_types, DType real)
    : code_(code), table_types_(table_types), real_(real), demands_(code.size()) {
  for (int value = 0; value < code.size(); ++value) {
    const Instruction& step = code[value];
    demands_[value].depends_on_score =
        step.is(Variable::score) || step.is(Variable::bias) || step.form == Instruction::kInput ||
        std::ranges::any_of(step.operands, [&](int x) { return demands_[x].depends_on_score; });
  }
  for (int value = code.size() - 1; value >= 0; --value) {
    Demands& own = demands_[value];
    own.is_accurate |= is_decision(code[value]);
    own.is_wide |= is_decision(code[value]) && !own.depends_on_score;
    for (const int x : code[value].operands) {
      demands_[x].is_accurate |= own.is_accurate;
      demands_[x].is_wide |= own.is_wide;
    }
  }
}

std::string_view SourceWriter::type_of(int value) const {
  if (code_[value].kind == ValueKind::boolean) return "bool";
  if (code_[value].kind == ValueKind::integer) return "i64";
  return real_ == DType::f64 || demands_[value].is_wide ? "f64" : "f32";
}

bool SourceWriter::is_rough(int value, Arithmetic arithmetic) const {
  return arithmetic == Arithmetic::approximate && type_of(value) == "f32" &&
         !demands_[value].is_accurate && !code_[value].is(ElementOp::select);
}

int SourceWriter::cost_of(int value) const {
  const Instruction& step = code_[value];
  if (step.form != Instruction::kFunction) return 2 * static_cast<int>(step.operands.size());
  const ElementOp op = step.op();
  if (op < ElementOp::floor_divide) return type_of(value) == "f32" ? 1 : 2;
  if (op < ElementOp::finite || type_of(value) == "f64") return 70;
  const bool is_long = op == ElementOp::pow || op == ElementOp::gelu ||
                       op == ElementOp::gelu_grad ||
                       (op >= ElementOp::erf && op <= ElementOp::softplus);
  return demands_[value].is_accurate || is_long ? 24 : 4;
}

int SourceWriter::word(WordSource source) {
  const auto index = std::ranges::find(words_, source) - words_.begin();
  if (index == std::ssize(words_)) words_.push_back(source);
  return static_cast<int>(index);
}

std::string SourceWriter::read(std::string_view type, WordSource source) {
  return formatted("word<{}, {}>()", type, word(source));
}

std::string SourceWriter::constant(const Instruction& step, std::string_view type) {
  if (step.form == Instruction::kLiteral)
    return formatted("{}({})", type,
                     step.which == Instruction::kNan ? "NAN" : std::to_string(step.which));
  if (step.kind != ValueKind::floating)
    return formatted("{}({})", type, read("i64", {WordSource::kInteger, step.which}));
  return read(type, {type == "f64" ? WordSource::kDouble : WordSource::kFloat, step.which});
}

std::string SourceWriter::value_as(int value, std::string_view type) {
  if (code_[value].is_constant()) return constant(code_[value], type);
  const bool fits = type == type_of(value) && type != "f32";  // an approximate one has another type
  return fits ? formatted("v{}", value) : formatted("{}(v{})", type, value);
}

std::string SourceWriter::operand(int value, std::string_view type, Arithmetic arithmetic) {
  const bool is_constant = code_[value].is_constant();
  if (type == kScaled && is_constant) return formatted("Constant{{{}}}", value_as(value, "f32"));
  if (type == kScaled)
    return type_of(value) == "f32" ? formatted("v{}", value) : value_as(value, "f32");
  if (arithmetic != Arithmetic::bounds || !is_constant) return value_as(value, type);
  return formatted("Bounds<{}>::of({})", bounded(type), value_as(value, type));
}

std::string SourceWriter::call(int value, Arithmetic arithmetic) {
  const Instruction& step = code_[value];
  const bool compares = is_comparison(step.op());
  const bool compares_floats = compares && code_[step.operands[0]].kind == ValueKind::floating;
  const std::string_view own = compares ? type_of(step.operands[0]) : type_of(value);
  const bool is_narrow = compares_floats && real_ == DType::f32 && demands_[value].depends_on_score;
  const std::string_view type = is_rough(value, arithmetic) ? kScaled : is_narrow ? "f32" : own;
  std::string list;
  for (const int x : step.operands) {
    const bool is_condition = step.is(ElementOp::select) && list.empty();
    append_to_list(list, operand(x, is_condition ? "bool" : type, arithmetic));
  }
  if (arithmetic == Arithmetic::bounds) {
    if (step.is(ElementOp::select)) return formatted("bound_choice({})", list);
    return formatted("bound_{}({}, {})", compares ? "comparison" : "function", op_name(step.op()),
                     list);
  }
  if (step.is(ElementOp::select)) return formatted("chosen({})", list);
  return formatted("{}<{}>({})", type == kScaled ? "approximately" : "accurately",
                   op_name(step.op()), list);
}

std::string SourceWriter::cast(int value, Arithmetic arithmetic) {
  const DType dtype = code_[value].dtype();
  const int x = code_[value].operands[0];
  const std::string text = operand(x, type_of(x), arithmetic);
  if (arithmetic == Arithmetic::bounds)
    return formatted("bound_cast<{}>({}, {:a})", type_of(value), text,
                     exact_range(code_[x].kind, dtype));
  if (dtype == DType::f64) return formatted("convert<{}>({})", type_of(value), text);
  return formatted("convert<{}>(convert<{}>({}))", type_of(value), dtype, text);
}

std::string SourceWriter::offset(int value, Arithmetic arithmetic) {
  const Instruction& step = code_[value];
  if (step.operands.empty()) return "{}";
  std::string index;
  std::string extents;
  for (int axis = 0; axis < std::ssize(step.operands); ++axis) {
    append_to_list(index, operand(step.operands[axis], "i64", arithmetic));
    append_to_list(extents, read("i64", {WordSource::kExtent, step.which, axis}));
  }
  return formatted("locate<{}>(at, {{{}}}, {{{}}})", code_.may_fault(value), index, extents);
}

std::string SourceWriter::load(int value, Arithmetic arithmetic) {
  const int table = code_[value].which;
  const int offset = code_[value].operands[0];
  if (arithmetic != Arithmetic::bounds) {
    return formatted("element_of<{}, {}>({}, v{})", type_of(value), code_.may_fault(offset),
                     read(formatted("const {}*", table_types_[table]), {WordSource::kTable, table}),
                     offset);
  }
  const std::string cells =
      read(formatted("const Bounds<{}>*", bounded(type_of(value))), {WordSource::kAddress, table});
  return formatted("TableSummary::bound({}, {}, v{}, {})", cells,
                   read("i64", {WordSource::kElements, table}), offset,
                   code_[value].kind == ValueKind::boolean);
}

std::string SourceWriter::computed(int value, Arithmetic arithmetic) {
  switch (code_[value].form) {
    case Instruction::kVariable: return formatted("at.{}", kVariableNames.at(code_[value].which));
    case Instruction::kFunction: return call(value, arithmetic);
    case Instruction::kCast: return cast(value, arithmetic);
    case Instruction::kLoad: return load(value, arithmetic);
    default: return offset(value, arithmetic);
  }
}

std::string SourceWriter::statements(Arithmetic arithmetic, std::span<const int> results,
                                     const std::map<int, std::string>& given) {
  std::vector<int> leaves;
  leaves.reserve(given.size());
  for (const auto& [value, text] : given) leaves.push_back(value);
  const std::vector<bool> needed = code_.needed_for(results, leaves);
  std::string text;
  for (int value = 0; value < code_.size(); ++value) {
    if (!needed[value] || code_[value].is_constant()) continue;
    const bool is_given = given.contains(value);
    if (!is_given && code_.checks_divisor(value))
      text += formatted("    check_divisor(at, v{});\n", code_[value].operands[1]);
    const std::string type =
        arithmetic == Arithmetic::bounds
            ? formatted("Bounds<{}>", bounded(type_of(value)))
            : std::string(is_rough(value, arithmetic) ? "auto" : type_of(value));
    text += formatted("    const {} v{} = {};\n", type, value,
                      is_given ? given.at(value) : computed(value, arithmetic));
  }
  return text;
}

}  // namespace blksprs::cuda
