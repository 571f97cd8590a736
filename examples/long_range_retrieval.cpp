// A few facts, each a key and its value, lie scattered over a long sequence. Every other token asks
// for the value of one key. Under a window a token rarely sees its fact. With the facts as global
// tokens, it always does, at almost the same cost.
#include "support.hpp"

using namespace blksprs;

namespace {

constexpr int64_t kKeys = 4;
constexpr int64_t kValues = 8;
constexpr int64_t kWidth = 32;
constexpr int64_t kBatch = 8;
constexpr int kSteps = 150;

/// Each is [batch, length].
struct Batch {
  Tensor is_fact;
  Tensor keys;
  /// What a fact states, and what a question should answer.
  Tensor values;
};

Batch draw_batch(int64_t length, Device device) {
  const auto below = [&](int64_t count, const Shape& shape) {
    return (Tensor::rand(shape, {DType::f64, device}) * count).to(DType::i64);
  };
  // Each key's fact lies somewhere in its own stretch of the sequence.
  const int64_t stretch = length / kKeys;
  const Tensor offsets = Tensor::arange(stretch, {DType::i64, device});
  const Tensor is_fact = offsets == below(stretch, {kBatch, kKeys, 1});
  const Tensor own_key = Tensor::arange(kKeys, {DType::i64, device}).unsqueeze(1);
  const Tensor keys = where(is_fact, own_key, below(kKeys, is_fact.shape())).flatten(1);
  return {is_fact.flatten(1), keys, gather(below(kValues, {kBatch, kKeys}), 1, keys)};
}

class Reader : public nn::Module {
 public:
  Tensor operator()(const Batch& batch, const Pattern& pattern) const {
    const Tensor stated = where(batch.is_fact, batch.values, kValues);  // the last row asks
    return answer_(block_(keys_(batch.keys) + values_(stated), pattern));
  }

 private:
  nn::Embedding& keys_ = add_module("keys", nn::Embedding(kKeys, kWidth));
  nn::Embedding& values_ = add_module("values", nn::Embedding(kValues + 1, kWidth));
  nn::TransformerBlock& block_ =
      add_module("block", nn::TransformerBlock(kWidth, 1, {.expansion = 1}));
  nn::Linear& answer_ = add_module("answer", nn::Linear(kWidth, kValues));
};

/// Trains a model, and returns its share of right answers on a fresh batch.
double accuracy_after_training(int64_t length, bool with_global_tokens, Device device) {
  manual_seed(1);
  Reader reader;
  reader.to(device);
  nn::AdamW optimizer(reader.parameters(), {.learning_rate = 1e-2});
  const Autocast precision(device.is_cuda() ? DType::bf16 : DType::f32);
  const Pattern window = Pattern::band(length, length / 128, length / 128);
  const auto read = [&](const Batch& batch) {
    return reader(batch, with_global_tokens ? window | Pattern::global(batch.is_fact) : window);
  };
  for (int step = 0; step < (device.is_cuda() ? 4 * kSteps : kSteps); ++step) {
    const Batch batch = draw_batch(length, device);
    const Tensor loss = cross_entropy(read(batch), batch.values);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
  }
  const NoGrad no_grad;
  const Batch batch = draw_batch(length, device);
  return mean((argmax(read(batch), -1) == batch.values).to(DType::f32)).item<double>();
}

}  // namespace

int main(int argc, char** argv) {
  const Device device = chosen_device(argc, argv);
  const int64_t length = device.is_cuda() ? 8192 : 128;
  std::cout << length << " tokens; guessing gets " << 1.0 / kValues << " right\n";
  const double local = accuracy_after_training(length, false, device);
  std::cout << "window: " << local << '\n';
  const double global = accuracy_after_training(length, true, device);
  std::cout << "window and global tokens: " << global << '\n';
  if (local > 0.3 || global < 0.95) return 1;
  std::cout << "only the global tokens solve it\n";
}
