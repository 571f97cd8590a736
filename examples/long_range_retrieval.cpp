// A few facts, each a key and its value, lie scattered over the first half of a long sequence.
// Every other token asks for the value of one key. Under a window, those of the second half cannot
// see their facts. They can if the facts are global tokens, which we must know beforehand. With
// MoBA the model learns to find them itself, and sees no more keys than the window shows.
#include <chrono>
#include <iomanip>

#include "support.hpp"

using namespace blksprs;

namespace {

constexpr int64_t kKeys = 4;
constexpr int64_t kValues = 8;
constexpr int64_t kWidth = 32;
constexpr int64_t kBatch = 8;
constexpr int64_t kSeenBlocks = 4;
constexpr int kSteps = 200;

enum class Method { dense, window, global, moba };

/// Each is [batch, length].
struct Batch {
  Tensor is_fact;
  Tensor keys;
  /// What a fact states, and what a question should answer.
  Tensor values;
};

/// The tokens that state a fact, and those in a block of MoBA.
int64_t phrase(int64_t length) { return length > 1024 ? 16 : 4; }

Batch draw_batch(int64_t length, Device device) {
  const auto below = [&](int64_t count, const Shape& shape) {
    return (Tensor::rand(shape, {DType::f64, device}) * count).to(DType::i64);
  };
  // Each key's fact lies somewhere in its own stretch of the first half.
  const int64_t stretch = length / (2 * kKeys);
  const Tensor own_key = Tensor::arange(2 * kKeys, {DType::i64, device}).unsqueeze(1);
  const Tensor offsets = Tensor::arange(stretch, {DType::i64, device}) -
                         below(stretch - phrase(length), {kBatch, 2 * kKeys, 1});
  const Tensor is_fact = (offsets >= 0) & (offsets < phrase(length)) & (own_key < kKeys);
  const Tensor keys = where(is_fact, own_key, below(kKeys, is_fact.shape())).flatten(1);
  return {is_fact.flatten(1), keys, gather(below(kValues, {kBatch, kKeys}), 1, keys)};
}

class Reader : public nn::Module {
 public:
  Reader(Method method, int64_t length) : method_(method), length_(length) {
    if (method != Method::moba) return;
    block_.attention.select = [size = phrase(length)](const Tensor& q, const Tensor& k,
                                                      const Tensor& lengths) {
      return moba_pattern(q, k, size, kSeenBlocks, lengths);
    };
  }

  Tensor operator()(const Batch& batch) const {
    const Tensor stated = where(batch.is_fact, batch.values, kValues);  // the last row asks
    return answer_(block_(keys_(batch.keys) + values_(stated), pattern_for(batch)));
  }

 private:
  Pattern pattern_for(const Batch& batch) const {
    if (method_ == Method::dense || method_ == Method::moba) return Pattern::causal(length_);
    const Pattern window = Pattern::window(length_, kSeenBlocks * phrase(length_));
    return method_ == Method::global ? window | Pattern::global(batch.is_fact) : window;
  }

  Method method_;
  int64_t length_;
  nn::Embedding& keys_ = add_module("keys", nn::Embedding(kKeys, kWidth));
  nn::Embedding& values_ = add_module("values", nn::Embedding(kValues + 1, kWidth));
  nn::TransformerBlock& block_ =
      add_module("block", nn::TransformerBlock(kWidth, 1, {.expansion = 1}));
  nn::Linear& answer_ = add_module("answer", nn::Linear(kWidth, kValues));
};

/// Trains a model. Prints and returns its share of right answers in the second half of fresh
/// sequences.
double accuracy_after_training(const char* name, Method method, int64_t length, Device device) {
  manual_seed(1);
  Reader reader(method, length);
  reader.to(device);
  const int steps = device.is_cuda() ? 8 * kSteps : kSteps;
  const nn::CosineSchedule rate{.peak = 1e-2, .floor = 2e-3, .total_steps = steps};
  nn::AdamW optimizer(reader.parameters());
  const Autocast precision(device.is_cuda() ? DType::bf16 : DType::f32);
  const auto step = [&](int number) {
    const Batch batch = draw_batch(length, device);
    optimizer.zero_grad();
    cross_entropy(reader(batch), batch.values).backward();
    optimizer.set_learning_rate(rate(number));
    optimizer.step();
  };
  step(0);  // which compiles the kernels
  synchronize(device);
  const auto start = std::chrono::steady_clock::now();
  for (int n = 0; n < steps; ++n) step(n);
  synchronize(device);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;

  const NoGrad no_grad;
  const Batch batch = draw_batch(length, device);
  const Tensor logits = reader(batch).slice(1, length / 2, length);
  const Tensor answers = batch.values.slice(1, length / 2, length);
  const auto accuracy = mean((argmax(logits, -1) == answers).to(DType::f32)).item<double>();
  std::cout << name << ": " << accuracy << " right, loss "
            << cross_entropy(logits, answers).item<double>() << ", " << time.count() / steps
            << " ms a step\n";
  return accuracy;
}

}  // namespace

int main(int argc, char** argv) {
  const Device device = chosen_device(argc, argv);
  const int64_t length = device.is_cuda() ? 8192 : 128;
  std::cout << std::fixed << std::setprecision(3) << length << " tokens; guessing gets "
            << 1.0 / kValues << " right\n";
  accuracy_after_training("dense", Method::dense, length, device);
  const double local = accuracy_after_training("window", Method::window, length, device);
  const double global =
      accuracy_after_training("window and global tokens", Method::global, length, device);
  const double chosen = accuracy_after_training("MoBA", Method::moba, length, device);
  if (local > 0.3 || global < 0.95 || chosen < 0.95) return 1;
  std::cout << "global tokens and MoBA find what the window cannot see\n";
}
