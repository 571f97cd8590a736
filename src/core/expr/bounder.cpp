#include "core/expr/bounder.hpp"

namespace blksprs {

Bounder::Bounder(const Formula& formula, std::vector<const void*> summaries)
    : formula_(formula), summaries_(std::move(summaries)), values_(formula.code.size()) {}

template <class T>
Bounds<T>& Bounder::at(int value) {
  return std::get<Bounds<T>>(values_[value]);
}

template <class T>
Bounds<T> Bounder::bound_call(const Instruction& step) {
  const int a = step.operands.front();
  const int b = step.operands.back();
  if (step.is(ElementOp::select))
    return bound_choice(at<int64_t>(a), at<T>(step.operands[1]), at<T>(b));
  if constexpr (std::is_same_v<T, int64_t>) {
    if (is_comparison(step.op())) {
      return formula_.code[a].kind == ValueKind::floating
                 ? bound_comparison(step.op(), at<double>(a), at<double>(b))
                 : bound_comparison(step.op(), at<T>(a), at<T>(b));
    }
  }
  return bound_function(step.op(), at<T>(a), step.operands.size() > 1 ? at<T>(b) : Bounds<T>{});
}

template <class T>
Bounds<T> Bounder::bound(const Instruction& step, const Region& region) {
  constexpr bool kIsReal = std::is_same_v<T, double>;
  if (step.form == Instruction::kFunction) return bound_call<T>(step);
  if (step.form == Instruction::kNumber) {
    const auto [real, integer] = formula_.numbers[step.which];
    return Bounds<T>::of(kIsReal ? static_cast<T>(real) : static_cast<T>(integer));
  }
  if (step.form == Instruction::kCast) {
    const int x = step.operands[0];
    const double exact = exact_range(formula_.code[x].kind, step.dtype());
    return formula_.code[x].kind == ValueKind::floating ? bound_cast<T>(at<double>(x), exact)
                                                        : bound_cast<T>(at<int64_t>(x), exact);
  }
  if (step.form == Instruction::kLoad) {
    if (summaries_.empty())
      return step.kind == ValueKind::boolean ? Bounds<T>{0, 1} : Bounds<T>::unknown();
    return TableSummary::bound(static_cast<const Bounds<T>*>(summaries_[step.which]),
                               formula_.tables[step.which].numel(), at<int64_t>(step.operands[0]),
                               step.kind == ValueKind::boolean);
  }
  if constexpr (!kIsReal) {
    if (step.form == Instruction::kVariable)
      return region.at(step.which - static_cast<int>(Variable::batch));
    const Shape& shape = formula_.tables[step.which].shape();
    OffsetBounds place{may_fault_};
    for (size_t axis = 0; axis < shape.size(); ++axis)
      place.add_axis(at<T>(step.operands[axis]), shape[axis]);
    return place.offset;
  }
  return Bounds<T>::unknown();
}

Verdict Bounder::operator()(const Region& region) {
  const Code& code = formula_.code;
  may_fault_ = false;
  for (int value = 0; value < code.size(); ++value) {
    const Instruction& step = code[value];
    if (step.kind == ValueKind::floating) {
      at<double>(value) = bound<double>(step, region);
    } else {
      at<int64_t>(value) = bound<int64_t>(step, region);
    }
    if (code.checks_divisor(value) && at<int64_t>(step.operands[1]).holds(0)) may_fault_ = true;
  }
  const IntegerBounds result = at<int64_t>(formula_.result());
  return {result.most != 0, result.least != 0, may_fault_};
}

}  // namespace blksprs
