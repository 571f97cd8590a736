#include "core/expr/interpreter.hpp"

#include <algorithm>

#include "cpu/convert.hpp"
#include "cpu/expr/functions.hpp"

namespace blksprs {

Interpreter::Interpreter(const Formula& formula)
    : formula_(formula),
      memory_(allocate({2, formula.code.size(), kMostKeys}, DType::i64, Device::cpu())),
      reals_(static_cast<double*>(memory_.data<void>())),
      integers_(memory_.data<int64_t>() + memory_.numel() / 2) {
  for (const Instruction& step : formula.code) {
    varies_.push_back(step.is(Variable::score) || step.is(Variable::bias) ||
                      step.is(Variable::key) ||
                      std::ranges::any_of(step.operands, [&](int x) { return varies_[x]; }));
  }
}

template <class T>
T* Interpreter::at(int value) {
  if constexpr (std::is_same_v<T, double>) {
    return &reals_[value * kMostKeys];
  } else {
    return &integers_[value * kMostKeys];
  }
}

/// Calls `f` with the array of the value's own kind.
template <class F>
void Interpreter::with_values(int value, F f) {
  if (formula_.code[value].kind == ValueKind::floating) return f(at<double>(value));
  f(at<int64_t>(value));
}

void Interpreter::run(const PairRow& row) {
  const int64_t count = std::ssize(row.keys);
  for (int value = 0; value < formula_.code.size(); ++value) {
    compute(value, row, varies_[value] ? count : 1);
    if (!varies_[value]) with_values(value, [&](auto* y) { std::fill(y + 1, y + count, *y); });
    if (formula_.code[value].kind != ValueKind::boolean) continue;
    std::transform(integers(value), integers(value) + count, at<double>(value),
                   cpu::convert<double, int64_t>);
  }
}

void Interpreter::compute(int value, const PairRow& row, int64_t count) {
  const Instruction& step = formula_.code[value];
  switch (step.form) {
    case Instruction::kVariable: return read_variable(value, row, count);
    case Instruction::kNumber:
      *at<double>(value) = formula_.numbers[step.which].real;
      *at<int64_t>(value) = formula_.numbers[step.which].integer;
      return;
    case Instruction::kLiteral:
      *at<double>(value) = step.which;
      *at<int64_t>(value) = step.which;
      return;
    case Instruction::kFunction: return apply_function(value, count);
    case Instruction::kCast: {
      std::array<int64_t, kMostKeys> memory;
      const cpu::Run stored{memory.data(), step.dtype(), 0, 1, count};
      with_values(step.operands[0], [&](const auto* x) { stored.write(x); });
      return with_values(value, [&](auto* y) { stored.read(y); });
    }
    case Instruction::kOffset:
    case Instruction::kCheckedOffset: return locate(value, count);
    case Instruction::kLoad:
      const Tensor& table = formula_.tables[step.which];
      const int64_t* offsets = integers(step.operands[0]);
      cpu::with_stored_type(table.dtype(), [&]<class Stored>(Stored) {
        const auto* elements = static_cast<const Stored*>(table.data<void>());
        with_values(value, [&]<class T>(T* y) {
          for (int64_t n = 0; n < count; ++n) y[n] = cpu::convert<T>(elements[offsets[n]]);
        });
      });
  }
}

void Interpreter::read_variable(int value, const PairRow& row, int64_t count) {
  switch (static_cast<Variable>(formula_.code[value].which)) {
    case Variable::score: std::copy_n(row.scores, count, at<double>(value)); break;
    case Variable::bias: std::copy_n(row.biases, count, at<double>(value)); break;
    case Variable::batch: *at<int64_t>(value) = row.batch; break;
    case Variable::head: *at<int64_t>(value) = row.head; break;
    case Variable::query: *at<int64_t>(value) = row.query; break;
    case Variable::key: std::ranges::copy(row.keys, at<int64_t>(value)); break;
  }
}

void Interpreter::apply_function(int value, int64_t count) {
  const Instruction& step = formula_.code[value];
  const int last = step.operands.back();
  if (formula_.code.checks_divisor(value) &&
      std::count(integers(last), integers(last) + count, 0) > 0)
    fail_division();
  with_values(last, [&]<class T>(T*) {
    const auto operand = [&](size_t n) {
      return cpu::RowMap<T>(at<T>(n < step.operands.size() ? step.operands[n] : last), count);
    };
    T* const y = at<T>(value);
    cpu::evaluate(step.op(), cpu::RowMap<T>(y, count), operand(0), operand(1), operand(2));
    if (step.kind == ValueKind::boolean)
      std::transform(y, y + count, at<int64_t>(value), [](T truth) { return truth != 0; });
  });
}

void Interpreter::locate(int value, int64_t count) {
  const Instruction& step = formula_.code[value];
  const Shape& shape = formula_.tables[step.which].shape();
  auto* const offsets = at<int64_t>(value);
  std::fill_n(offsets, count, 0);
  for (int64_t axis = 0; axis < std::ssize(step.operands); ++axis) {
    const int64_t* index = integers(step.operands[axis]);
    const int64_t extent = shape[axis];
    for (int64_t n = 0; n < count; ++n) {
      if (index[n] < 0 || index[n] >= extent) fail_lookup(index[n], axis, extent);
      offsets[n] = offsets[n] * extent + index[n];
    }
  }
}

}  // namespace blksprs
