// The first call runs as usual, so that plans, tables, tunings and optimiser state are there before
// the second is captured.
#include "blksprs/captured_step.hpp"

#include "autograd/captured_gradients.hpp"
#include "core/kernels/backend.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/settings.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/read_log.hpp"

namespace blksprs {
namespace {

constexpr auto kStepOp = "CapturedStep";

/// The settings under which a step was captured.
struct Modes {
  /// A TileGuard or NoValidation changes no result, so a replay is right under any.
  bool give_same_results(const Modes& other) const {
    return thread.records_graph == other.thread.records_graph &&
           thread.autocast == other.thread.autocast && deterministic == other.deterministic &&
           tf32 == other.tf32;
  }

  ThreadSettings thread = thread_settings();
  bool deterministic = is_deterministic();
  bool tf32 = tf32_enabled();
};

Tensor own_copy(const Tensor& x) { return x.defined() ? copy_of(x, x.dtype()) : x; }

/// A step's graph, and the tensors around it.
class Replay {
 public:
  Replay(const CapturedStep::Function& step, const std::vector<Tensor>& inputs, Device device)
      : setup_(device) {
    try {
      graph_ = backend(device).runtime.capture(setup_, [&] { record(step, inputs); });
      setup_.check();
    } catch (...) {
      setup_.abandon();
      throw;
    }
  }

  /// Throws if a replay would not do what the step does.
  void check() const {
    if (!modes_.give_same_results(Modes()))
      fail(kStepOp,
           "expected the NoGrad, Autocast, deterministic and TF32 settings of the capture");
    setup_.check();
  }

  /// Before anything writes the inputs.
  void follow_last_run() const { await_last_run_(); }

  Tensor run() {
    setup_.prepare_replay();
    graph_->launch();
    gradients_.publish();
    Tensor result = own_copy(result_);
    await_last_run_ = backend(setup_.device).runtime.fence(setup_.device);
    return result;
  }

 private:
  void record(const CapturedStep::Function& step, const std::vector<Tensor>& inputs) {
    Versions operands;
    const ReplaySetup::Scope scope(setup_);
    const ReadLog log(operands);
    gradients_.record([&] { result_ = step(inputs); });
    if (result_.defined()) {
      check_device(kStepOp, "the step's result", result_, setup_.device);
      result_ = result_.detach();
    }
    operands.for_each([&](const std::shared_ptr<Storage>& storage, const Shape& shape,
                          bool has_changed) { watch(storage, shape, has_changed); });
  }

  void watch(const std::shared_ptr<Storage>& storage, const Shape& shape, bool is_written) {
    if (!setup_.keeps(storage)) return;
    if (is_written) setup_.before_each_replay([&memory = *storage] { ++memory.version; });
    setup_.require([shape, memory = std::weak_ptr(storage)] {
      if (memory.use_count() > 1) return;
      fail(kStepOp,
           "a tensor of shape {} that the step uses has been replaced, which a replay cannot "
           "see; pass it as an input, or change it in place",
           shape);
    });
  }

  Modes modes_;
  ReplaySetup setup_;
  CapturedGradients gradients_;
  Tensor result_;
  std::function<void()> await_last_run_ = [] {};
  /// Last, so that it has finished before any memory is freed.
  std::unique_ptr<DeviceGraph> graph_;
};

}  // namespace

class detail::StepCapture {
 public:
  StepCapture(CapturedStep::Function step, Device device)
      : step_(std::move(step)), device_(device) {}

  Tensor call(const std::vector<Tensor>& inputs) {
    refuse_any_capture(device_, kStepOp, "captured steps do not nest");
    check_inputs(inputs);
    if (!has_run_ || device_.is_cpu()) return call_plainly(inputs);
    if (anomaly_detection_enabled())
      fail(kStepOp, "a replay cannot look for NaN under DetectAnomaly");
    if (!replay_) replay_ = std::make_unique<Replay>(step_, handles(), device_);
    const OpScope scope(kStepOp, inputs);
    replay_->check();
    replay_->follow_last_run();
    load(inputs);
    return replay_->run();
  }

 private:
  void check_inputs(const std::vector<Tensor>& inputs) const {
    if (has_run_ && inputs.size() != inputs_.size())
      fail(kStepOp, "expected {} inputs, as at first, got {}", inputs_.size(), inputs.size());
    for (size_t n = 0; n < inputs.size(); ++n) {
      const std::string name = formatted("input {}", n);
      check_defined(kStepOp, name, inputs[n]);
      if (inputs[n].requires_grad())
        fail(kStepOp, "{} is copied, so it cannot get a gradient", name);
      if (!has_run_) continue;
      check_shape(kStepOp, name, inputs[n], inputs_[n].shape());
      check_dtype(kStepOp, name, inputs[n], inputs_[n].dtype());
    }
  }

  Tensor call_plainly(const std::vector<Tensor>& inputs) {
    inputs_.clear();
    for (const Tensor& x : inputs) inputs_.push_back(allocate(x.shape(), x.dtype(), device_));
    load(inputs);
    Tensor result = own_copy(step_(handles()));
    has_run_ = true;
    return result;
  }

  void load(const std::vector<Tensor>& inputs) const {
    for (size_t n = 0; n < inputs.size(); ++n) copy_into(inputs_[n], inputs[n]);
  }

  /// Fresh ones, so that the step cannot make leaves of ours.
  std::vector<Tensor> handles() const {
    std::vector<Tensor> all = inputs_;
    for (Tensor& x : all) x = x.detach();
    return all;
  }

  CapturedStep::Function step_;
  Device device_;
  bool has_run_ = false;
  std::vector<Tensor> inputs_;
  std::unique_ptr<Replay> replay_;
};

CapturedStep::CapturedStep(Function step, Device device) {
  if (!step) fail_undefined(kStepOp, "step");
  backend(device);  // throws if there is no such device
  capture_ = std::make_unique<detail::StepCapture>(std::move(step), device);
}

CapturedStep::CapturedStep(CapturedStep&& other) noexcept = default;
CapturedStep& CapturedStep::operator=(CapturedStep&& other) noexcept = default;
CapturedStep::~CapturedStep() = default;

Tensor CapturedStep::operator()(const std::vector<Tensor>& inputs) {
  if (!capture_) fail(kStepOp, "this step has been moved from");
  return capture_->call(inputs);
}

}  // namespace blksprs
