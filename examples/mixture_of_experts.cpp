// Trains a mixture of experts, and checks it on the way against a loop over its experts.
#include "support.hpp"

using namespace blksprs;

namespace {

constexpr int kExperts = 8;
constexpr int kWidth = 64;

/// The layer's function, with every expert applied to every token.
Tensor by_loop(const nn::MixtureOfExperts& layer, const Tensor& x) {
  const nn::ExpertChoice choice = layer.route(x);
  Tensor total = (*layer.shared)(x);
  for (int expert = 0; expert < kExperts; ++expert) {
    const Tensor gate = sum(where(choice.experts == expert, choice.gates, 0), 1, true);
    const std::vector<Tensor> halves = chunk(matmul(x, layer.gate_and_up[expert]), 2, 1);
    total = total + gate * matmul(silu(halves[0]) * halves[1], layer.down[expert]);
  }
  return total;
}

}  // namespace

int main(int argc, char** argv) {
  const Device device = chosen_device(argc, argv);
  nn::MixtureOfExperts layer(kWidth, 128, {.experts = kExperts, .chosen = 2, .shared_hidden = 32});
  layer.to(device);
  nn::AdamW optimizer(layer.parameters(), {.learning_rate = 3e-3});
  for (int step = 0; step <= 30; ++step) {
    const Tensor x = Tensor::randn({300, kWidth}, device);
    if (step % 10 == 0 && !agree(layer(x), by_loop(layer, x), layer.parameters())) {
      std::cout << "step " << step << " DIFFERS from a loop over the experts\n";
      return 1;
    }
    const Tensor loss = mean(pow(layer(x) - sin(x), 2));
    optimizer.zero_grad();
    (loss + 0.01 * layer.take_balance_loss()).backward();
    optimizer.step();
    if (step % 10 == 0) std::cout << "step " << step << ": loss " << loss.item<float>() << '\n';
  }
  std::cout << "agrees with a loop over the experts\n";
}
