// What holds for every row of the op table alike.
#include "op_table/calls.hpp"

namespace blksprs::testing {
namespace {

TEST_CASE("the profiler sees every op that is more than a view") {
  for (const OpCase& row : all_rows()) {
    INFO(row.name);
    const Inputs inputs = placed(drawn(row.input_sets.at(0)), DType::f32, Device::cpu());
    const size_t before = memory_stats(Device::cpu()).in_use;
    const Profiler profiler(Device::cpu());
    const AnyTensor result = row.f({inputs});
    if (memory_stats(Device::cpu()).in_use > before) CHECK(!profiler.ops().empty());
  }
}

/// The message of the Error that a call throws, or nothing.
std::string refusal_of(const OpCase& row, const Inputs& inputs) {
  try {
    row.f({inputs});
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST_CASE("every op says that its first input is undefined") {
  for (const OpCase& row : all_rows()) {
    Inputs inputs = drawn(row.input_sets.at(0));
    if (inputs.empty()) continue;
    inputs[0] = {};
    const std::string message = refusal_of(row, inputs);
    CHECK_MESSAGE(message.find("undefined") != std::string::npos, row.name, ": ", message);
  }
}

GPU_TEST("every op names the devices of an input that is on the wrong one, or moves it") {
  for (const OpCase& row : all_rows()) {
    const Inputs on_host = drawn(row.input_sets.at(0));
    for (size_t n = 0; n < 2 * on_host.size(); ++n) {
      INFO(row.name, ", input ", n / 2);
      const auto [usual, other] = n % 2 == 0 ? std::pair(Device::cpu(), Device::cuda())
                                             : std::pair(Device::cuda(), Device::cpu());
      Inputs inputs = placed(on_host, DType::f64, usual);
      inputs[n / 2] = placed({on_host[n / 2]}, DType::f64, other)[0];
      const std::string message = refusal_of(row, inputs);
      if (message.empty()) {
        check_close(all_outputs(row, inputs), all_outputs(row, on_host), 1e-9);
      } else {
        CHECK_MESSAGE(message.find("cuda:0") != std::string::npos, message);
      }
    }
  }
}

/// One call on copies of the inputs, of which the floating ones that `learns` picks are leaves.
class Call {
 public:
  Call(const OpCase& row, Inputs given, const std::function<bool(size_t)>& learns)
      : inputs_(std::move(given)) {
    for (size_t n = 0; n < inputs_.size(); ++n) {
      const auto leaf = [wanted = learns(n) && is_floating(inputs_[n].dtype())](auto x) {
        return AnyTensor(x.set_requires_grad(wanted));
      };
      const AnyTensor& x = inputs_[n];
      const Tensor values = x.values().clone();
      inputs_[n] = x.is_sparse() ? leaf(BlksprsTensor(x.sparse().layout(), values)) : leaf(values);
    }
    set_generator_state({});
    result_ = row.f({inputs_}).values();
  }

  void overwrite(size_t n) const { inputs_[n].values().detach().fill_(0); }

  /// Of every input, with zeros where it gets none.
  std::vector<Tensor> gradients() const {
    if (result_.requires_grad()) result_.backward(Tensor::randn(result_.shape()));
    std::vector<Tensor> grads;
    for (const AnyTensor& x : inputs_) {
      const Tensor grad = x.values().grad();
      grads.push_back(grad.defined() ? grad : Tensor::zeros(x.values().shape()));
    }
    return grads;
  }

 private:
  Inputs inputs_;
  Tensor result_;
};

bool all_learn(size_t /*input*/) { return true; }

TEST_CASE("every op gives an input the same gradient when the others are frozen") {
  for (const OpCase& row : all_rows()) {
    const Inputs inputs = drawn(row.input_sets.at(0));
    const std::vector<Tensor> together = Call(row, inputs, all_learn).gradients();
    for (size_t n = 0; n < inputs.size(); ++n) {
      INFO(row.name, ", input ", n);
      const Call alone(row, inputs, [&](size_t other) { return other == n; });
      check_close(alone.gradients()[n], together[n], 1e-12);
    }
  }
}

TEST_CASE("every op's backward notices an input that was overwritten, or does not need it") {
  for (const OpCase& row : all_rows()) {
    const Inputs inputs = drawn(row.input_sets.at(0));
    const std::vector<Tensor> usual = Call(row, inputs, all_learn).gradients();
    for (size_t n = 0; n < inputs.size(); ++n) {
      INFO(row.name, ", input ", n);
      const Call call(row, inputs, all_learn);
      call.overwrite(n);
      try {
        const std::vector<Tensor> found = call.gradients();
        for (size_t each = 0; each < found.size(); ++each) check_close(found[each], usual[each]);
      } catch (const Error& error) {
        CHECK(std::string(error.what()).find("changed in place") != std::string::npos);
      }
    }
  }
}

}  // namespace
}  // namespace blksprs::testing
