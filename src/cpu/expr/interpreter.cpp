#include "core/expr/interpreter.hpp"

#include <algorithm>

#include "cpu/convert.hpp"
#include "cpu/expr/functions.hpp"

namespace blksprs {

template <class Real>
Evaluator<Real>::Evaluator(const Code& code, std::span<const Number> numbers,
                           std::span<const Tensor> tables)
    : code_(code),
      numbers_(numbers),
      tables_(tables),
      memory_(allocate({2, code.size(), kRun}, DType::i64, Device::cpu())),
      reals_(static_cast<Real*>(memory_.data<void>())),
      integers_(memory_.data<int64_t>() + memory_.numel() / 2) {}

template <class Real>
void Evaluator<Real>::mirror(int value, int64_t count) {
  if (code_[value].kind != ValueKind::boolean) return;
  std::transform(integers(value), integers(value) + count, reals(value),
                 [](int64_t truth) { return truth != 0 ? Real{1} : Real{0}; });
}

template <class Real>
void Evaluator<Real>::compute(int value, int64_t count) {
  const Instruction& step = code_[value];
  switch (step.form) {
    case Instruction::kNumber:
    case Instruction::kLiteral: {
      const Number number = step.form == Instruction::kNumber
                                ? numbers_[step.which]
                                : Number{static_cast<double>(step.which), step.which};
      std::fill_n(reals(value), count, static_cast<Real>(number.real));
      std::fill_n(integers(value), count, number.integer);
      return;
    }
    case Instruction::kFunction: return apply_function(value, count);
    case Instruction::kCast: {
      std::array<int64_t, kRun> memory;
      const cpu::Run stored{memory.data(), step.dtype(), 0, 1, count};
      with_values(step.operands[0], [&](const auto* x) { stored.write(x); });
      return with_values(value, [&](auto* y) { stored.read(y); });
    }
    case Instruction::kLoad: {
      const Tensor& table = tables_[step.which];
      const int64_t* offsets = integers(step.operands[0]);
      return cpu::with_stored_type(table.dtype(), [&]<class Stored>(Stored) {
        const auto* elements = static_cast<const Stored*>(table.data<void>());
        with_values(value, [&]<class T>(T* y) {
          for (int64_t n = 0; n < count; ++n) y[n] = cpu::convert<T>(elements[offsets[n]]);
        });
      });
    }
    default: return locate(value, count);
  }
}

template <class Real>
void Evaluator<Real>::apply_function(int value, int64_t count) {
  const Instruction& step = code_[value];
  const int last = step.operands.back();
  if (code_.checks_divisor(value) && std::count(integers(last), integers(last) + count, 0) > 0)
    fail_division();
  with_values(last, [&]<class T>(T* of_last) {
    const auto run_of = [&](int other) {
      return cpu::RowMap<T>(of_last + (other - last) * kRun, count);
    };
    const auto operand = [&](size_t n) {
      return run_of(n < step.operands.size() ? step.operands[n] : last);
    };
    const cpu::RowMap<T> y = run_of(value);
    cpu::evaluate(step.op(), y, operand(0), operand(1), operand(2));
    if (step.kind == ValueKind::boolean)
      std::transform(y.data(), y.data() + count, integers(value),
                     [](T truth) { return truth != 0; });
  });
}

template <class Real>
void Evaluator<Real>::locate(int value, int64_t count) {
  const Instruction& step = code_[value];
  const Shape& shape = tables_[step.which].shape();
  int64_t* const offsets = integers(value);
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

template class Evaluator<float>;
template class Evaluator<double>;

Interpreter::Interpreter(const Formula& formula)
    : Evaluator(formula.code, formula.numbers, formula.tables) {
  for (const Instruction& step : formula.code) {
    varies_.push_back(step.is(Variable::score) || step.is(Variable::bias) ||
                      step.is(Variable::key) ||
                      std::ranges::any_of(step.operands, [&](int x) { return varies_[x]; }));
  }
}

void Interpreter::run(const PairRow& row) {
  const int64_t count = std::ssize(row.keys);
  for (int value = 0; value < code().size(); ++value) {
    if (code()[value].form == Instruction::kVariable) {
      read_variable(value, row, count);
    } else {
      compute(value, varies_[value] ? count : 1);
    }
    if (!varies_[value]) with_values(value, [&](auto* y) { std::fill(y + 1, y + count, *y); });
    mirror(value, count);
  }
}

void Interpreter::read_variable(int value, const PairRow& row, int64_t count) {
  switch (static_cast<Variable>(code()[value].which)) {
    case Variable::score: std::copy_n(row.scores, count, reals(value)); break;
    case Variable::bias: std::copy_n(row.biases, count, reals(value)); break;
    case Variable::batch: *integers(value) = row.batch; break;
    case Variable::head: *integers(value) = row.head; break;
    case Variable::query: *integers(value) = row.query; break;
    default: std::ranges::copy(row.keys, integers(value)); break;
  }
}

}  // namespace blksprs
