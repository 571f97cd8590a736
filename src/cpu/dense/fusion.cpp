// A fused function, interpreted.
//
// Tiling: every value is computed for a run of up to 256 elements at a time, which is several short
// rows or a piece of a long one. A long row takes a pass for each stage of reductions, and one for
// the results. Sums accumulate in double.
#include "core/kernels/dense/fusion.hpp"

#include <numeric>

#include "core/expr/interpreter.hpp"
#include "core/kernels/dense/elementwise.hpp"
#include "cpu/arrays.hpp"
#include "cpu/convert.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

constexpr int64_t kRun = Evaluator<float>::kRun;

/// Elements in row-major order: `rows` whole rows, or a part of one.
struct Stretch {
  int64_t count() const { return rows * columns; }

  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

/// A tensor, broadcast to the call's shape.
class Array {
 public:
  Array(const Tensor& x, const Shape& shape)
      : data_(x.data<void>()),
        dtype_(x.dtype()),
        loop_(shape, {broadcast_strides(x.shape(), x.strides(), shape)}) {}

  /// Calls `f(run, start)` for each evenly spaced run of the elements from `first` on.
  template <class F>
  void for_each_run(int64_t first, int64_t count, F f) const {
    const int64_t inner = loop_.extents[0];
    for (int64_t start = 0, length = 0; start < count; start += length) {
      length = std::min(count - start, inner - (first + start) % inner);
      f(Run{data_, dtype_, loop_.offsets(first + start)[0], loop_.strides[0][0], length}, start);
    }
  }

 private:
  void* data_;
  DType dtype_;
  StridedLoop<1> loop_;
};

/// The running total of one reduction.
struct Total {
  explicit Total(ReduceOp own)
      : op(own),
        real(op == ReduceOp::sum   ? 0
             : op == ReduceOp::max ? -kInfinity<double>
                                   : kInfinity<double>),
        integer(op == ReduceOp::sum   ? 0
                : op == ReduceOp::max ? INT64_MIN
                                      : INT64_MAX) {}

  template <class T>
  auto& as() {
    if constexpr (std::is_integral_v<T>) {
      return integer;
    } else {
      return real;
    }
  }

  template <class T>
  void add(const T* values, int64_t count) {
    auto& total = as<T>();
    for (const T value : std::span(values, count)) {
      if (op == ReduceOp::sum) {
        add_to(total, value);
      } else if (std::isnan(value) || (op == ReduceOp::max ? value > total : value < total)) {
        total = value;
      }
    }
  }

  ReduceOp op;
  double real;
  int64_t integer;
};

/// What all threads share.
struct Plan {
  Plan(const FusedCall& given, std::span<const Tensor> targets) : call(given) {
    const Fusion& fusion = call.fusion;
    for (const Operand& x : call.inputs)
      inputs.push_back(x.is_number() ? std::nullopt
                                     : std::optional<Array>({x.tensor(), call.shape}));
    for (const Tensor& y : targets) {
      outputs.emplace_back(y, y.shape());
      has_columns.push_back(call.has_columns(y.shape()));
    }
    const bool keeps_rows = fusion.needs_rows || std::ranges::count(has_columns, false) > 0;
    width = keeps_rows ? call.width() : 1;
    rows = keeps_rows
               ? leading(with_rank(call.shape, std::max<size_t>(call.shape.size(), 1)), 1).numel()
               : call.shape.numel();

    std::vector<int> reductions;
    const auto add_pass = [&](const std::vector<int>& results) {
      passes.push_back(fusion.code.needed_for(results, reductions));
    };
    for (const std::vector<int>& stage : fusion.stages) {
      add_pass(stage);
      reductions.insert(reductions.end(), stage.begin(), stage.end());
    }
    add_pass(fusion.results);
  }

  const FusedCall& call;
  std::vector<std::optional<Array>> inputs;
  std::vector<Array> outputs;
  std::vector<bool> has_columns;
  /// Where rows do not matter, each element counts as one.
  int64_t rows;
  int64_t width;
  /// The values that each pass over a long row needs.
  std::vector<std::vector<bool>> passes;
};

template <class Real>
class Worker {
 public:
  explicit Worker(const Plan& plan)
      : plan_(plan), values_(code_, plan.call.numbers, plan.call.tables) {
    for (int value = 0; value < code_.size(); ++value) {
      totals_.emplace_back(ReduceOp::sum);
      if (code_[value].is_constant()) values_.compute(value, kRun);
      if (code_[value].is_constant()) values_.mirror(value, kRun);
    }
  }

  void short_rows(int64_t first, int64_t count) {
    const Stretch stretch{first, count, 0, plan_.width};
    // Rows without columns still have one value each.
    const int64_t pitch = std::max<int64_t>(plan_.width, 1);
    for (int value = 0; value < code_.size(); ++value) {
      const Instruction& step = code_[value];
      if (step.form != Instruction::kReduction) {
        compute(value, stretch, count * pitch);
        continue;
      }
      values_.with_values(value, [&]<class T>(T* y) {
        const T* x = y + (step.operands[0] - value) * kRun;
        for (int64_t row = 0; row < count; ++row) {
          Total total(step.reduction());
          total.add(x + row * pitch, plan_.width);
          std::fill_n(y + row * pitch, pitch, static_cast<T>(total.as<T>()));
        }
      });
    }
    write(stretch, pitch);
  }

  void long_row(int64_t row) {
    const auto& stages = plan_.call.fusion.stages;
    for (size_t pass = 0; pass <= stages.size(); ++pass) {
      const auto reductions =
          pass < stages.size() ? std::span(stages[pass]) : std::span<const int>();
      for (const int value : reductions) totals_[value] = Total(code_[value].reduction());
      for (int64_t column = 0; column < plan_.width; column += kRun) {
        const Stretch stretch{row, 1, column, std::min(kRun, plan_.width - column)};
        for (int value = 0; value < code_.size(); ++value) {
          if (plan_.passes[pass][value] && code_[value].form != Instruction::kReduction)
            compute(value, stretch, stretch.count());
        }
        for (const int value : reductions) {
          values_.with_values(code_[value].operands[0],
                              [&](const auto* x) { totals_[value].add(x, stretch.count()); });
        }
        if (pass < stages.size()) continue;
        write(stretch, kRun);
        if (std::ranges::count(plan_.has_columns, true) == 0) break;
      }
      for (const int value : reductions) {
        values_.with_values(value, [&]<class T>(T* y) {
          std::fill_n(y, kRun, static_cast<T>(totals_[value].as<T>()));
        });
      }
    }
  }

 private:
  void compute(int value, const Stretch& stretch, int64_t count) {
    const Instruction& step = code_[value];
    if (step.is_constant()) return;
    if (step.form == Instruction::kInput) {
      values_.with_values(value, [&](auto* y) { read(step.which, stretch, y, count); });
    } else if (step.form == Instruction::kVariable) {
      for (int64_t n = 0; n < count; ++n) {
        values_.integers(value)[n] =
            step.is(Variable::columns) ? plan_.width
                                       : stretch.column + n % std::max<int64_t>(stretch.columns, 1);
      }
    } else {
      values_.compute(value, count);
    }
    values_.mirror(value, count);
  }

  template <class T>
  void read(int slot, const Stretch& stretch, T* y, int64_t count) const {
    const Operand& x = plan_.call.inputs[slot];
    const auto into = [y](const Run& run, int64_t start) { run.read(y + start); };
    if (const std::optional<Array>& array = plan_.inputs[slot]; array && plan_.width > 0)
      return array->for_each_run(stretch.row * plan_.width + stretch.column, count, into);
    if (x.is_number() || x.tensor().numel() == 0) {
      std::fill_n(y, count, number_as<T>(x));
    } else {
      Array(x.tensor(), concatenated(leading(plan_.call.shape, 1), {1}))
          .for_each_run(stretch.row, count, into);
    }
  }

  void write(const Stretch& stretch, int64_t pitch) {
    for (size_t n = 0; n < plan_.outputs.size(); ++n) {
      values_.with_values(plan_.call.fusion.results[n], [&]<class T>(const T* y) {
        std::array<T, kRun> of_rows;
        const auto from = [&](const Run& run, int64_t start) { run.write(y + start); };
        if (plan_.has_columns[n])
          return plan_.outputs[n].for_each_run(stretch.row * plan_.width + stretch.column,
                                               stretch.count(), from);
        for (int64_t row = 0; row < stretch.rows; ++row) of_rows[row] = y[row * pitch];
        y = of_rows.data();
        plan_.outputs[n].for_each_run(stretch.row, stretch.rows, from);
      });
    }
  }

  const Plan& plan_;
  const Code& code_ = plan_.call.fusion.code;
  Evaluator<Real> values_;
  std::vector<Total> totals_;
};

template <class Real>
void run_rows(const Plan& plan) {
  const int64_t together = std::max<int64_t>(kRun / std::max<int64_t>(plan.width, 1), 1);
  const int64_t cost = together * plan.width * plan.call.fusion.code.size() / 8 + 1;
  parallel_for(ceil_div(plan.rows, together), cost, [&](int64_t begin, int64_t end) {
    Worker<Real> worker(plan);
    for (int64_t row = begin * together; row < end * together; row += together) {
      if (plan.width > kRun) {
        worker.long_row(row);
      } else {
        worker.short_rows(row, std::min(together, plan.rows - row));
      }
    }
  });
}

class Fusions : public FusionKernels {
  std::vector<Tensor> run(const FusedCall& call) const override {
    std::vector<Tensor> targets(call.outputs.begin(), call.outputs.end());
    for (const Shape& sum : call.sums) {
      Shape shape = call.shape;
      if (!shape.empty() && !call.has_columns(sum)) shape.back() = 1;
      targets.push_back(allocate(shape, call.real, call.device));
    }
    const Plan plan(call, targets);
    with_float_type(call.real, [&]<class Real>(Real) { run_rows<Real>(plan); });
    return {targets.begin() + std::ssize(call.outputs), targets.end()};
  }
};

}  // namespace

const FusionKernels& fusion_kernels() {
  static const Fusions kernels;
  return kernels;
}

}  // namespace blksprs::cpu
