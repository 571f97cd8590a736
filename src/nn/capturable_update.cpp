// What surrounds the `update` of a capturable optimiser that is not built in.
#include <map>

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/comparison.hpp"
#include "core/runtime/replay_setup.hpp"
#include "nn/optimizer_state.hpp"
#include "ops/support.hpp"

namespace blksprs::nn {
namespace {

/// `count` f64 numbers that `write` gives: now or, in a captured step, before each replay.
Tensor numbers_of_step(int64_t count, Device device, const std::function<void(double*)>& write) {
  if (ReplaySetup* const setup = ReplaySetup::current()) {
    const Tensor memory = setup->refilled(
        count * sizeof(double), [write](void* host) { write(static_cast<double*>(host)); });
    return tensor_over(impl_of(memory).storage, {count}, {1}, DType::f64, memory.device());
  }
  std::vector<double> numbers(count);
  write(numbers.data());
  return uploaded(numbers.data(), {count}, DType::f64, device);
}

/// Sets a flag for a scope.
class Raised {
 public:
  explicit Raised(bool& flag) : flag_(flag) { flag_ = true; }
  ~Raised() { flag_ = false; }
  Raised(const Raised&) = delete;
  Raised& operator=(const Raised&) = delete;

 private:
  bool& flag_;
};

}  // namespace

void Optimizer::update_on_tensors(const std::vector<Entry*>& due) {
  const Tensor skips = state().skips;
  // The count of each entry's steps, and then the rate.
  const auto count = std::ssize(due);
  const auto write = [due, state = state_](double* numbers) {
    for (const Entry* entry : due) *numbers++ = static_cast<double>(entry->steps);
    *numbers = state->learning_rate;
  };
  std::map<std::pair<int, DType>, Tensor> tables;
  std::vector<std::pair<Tensor, Tensor>> before;
  for (int64_t n = 0; n < count; ++n) {
    Entry& entry = *due[n];
    const Tensor& parameter = entry.parameter;
    const Tensor& unrounded = static_cast<State::Kept&>(entry).unrounded;
    // Where the user has changed the parameter, it goes on from their value.
    if (unrounded.defined())
      apply(ElementOp::select, DType::f32, unrounded,
            {unrounded.to(parameter.dtype()) == parameter, unrounded, parameter});
    entry.weights = unrounded.defined() ? unrounded : parameter.detach();

    Tensor& table = tables[{parameter.device().index(), entry.weights.dtype()}];
    if (!table.defined()) {
      table = copy_of(numbers_of_step(count + 1, parameter.device(), write), entry.weights.dtype());
      Tensor steps = slice_view(table, 0, 0, count);
      if (skips.defined()) apply(ElementOp::sub, DType::f64, steps, {steps, state().skipped});
    }
    entry.step = table[n];
    entry.rate = table[count];
    if (!skips.defined()) continue;
    before.emplace_back(entry.weights, entry.weights.clone());
    for (const Tensor& moment : entry.moments) before.emplace_back(moment, moment.clone());
  }
  {
    const Raised updating(state().is_updating);
    update(due);
  }
  for (const auto& [now, old] : before)
    apply(ElementOp::select, now.dtype(), now, {skips, old, now});
  for (Entry* entry : due) {
    const Tensor weights = std::exchange(entry->weights, {});
    const Tensor& unrounded = static_cast<State::Kept*>(entry)->unrounded;
    if (weights.data<void>() != (unrounded.defined() ? unrounded : entry->parameter).data<void>())
      fail("Optimizer::step",
           "expected `update` to change an entry's weights in place, as by copy_");
    if (unrounded.defined()) copy_into(entry->parameter, unrounded);
    entry->rate = entry->step = Tensor();
  }
}

}  // namespace blksprs::nn
