// A sparse layer learns from a teacher whose blocks lie in unknown places. Pruning and
// regrowing (RigL) finds them, and a fixed layout of the same density cannot.
#include "support.hpp"

using namespace blksprs;

namespace {

constexpr int kWidth = 128;
constexpr int kBlock = 16;
constexpr int kSteps = 400;

nn::SparseLinear random_layer(uint64_t seed, Device device) {
  const nn::Placement placement({device});
  return nn::SparseLinear(Layout::random({kWidth, kWidth}, 2, kBlock, seed));
}

double final_loss(const nn::SparseLinear& teacher, bool rewires, Device device) {
  nn::SparseLinear student = random_layer(2, device);
  nn::AdamW optimizer(student.parameters(), {.learning_rate = 1e-2});
  Tensor loss;
  for (int step = 1; step <= kSteps; ++step) {
    // The share falls, so that the layout can settle.
    const double share = 0.5 * (1 - step / (0.8 * kSteps));
    const bool is_due = rewires && step % 40 == 0 && share > 0;
    if (is_due) student.watch_gradient();
    const Tensor x = Tensor::randn({128, kWidth}, device);
    loss = mean(pow(tanh(student(x)) - tanh(teacher(x)), 2));
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    if (is_due) student.rewire(share, &optimizer);
  }
  std::cout << (rewires ? "rewired" : "fixed") << ": loss " << loss.item<double>() << " with "
            << student.weight().layout().block_count() << " blocks\n";
  return loss.item<double>();
}

}  // namespace

int main(int argc, char** argv) {
  const Device device = chosen_device(argc, argv);
  nn::SparseLinear teacher = random_layer(1, device);
  teacher.freeze();
  const double fixed = final_loss(teacher, false, device);
  const bool wins = final_loss(teacher, true, device) < fixed / 4;
  std::cout << (wins ? "rewiring beats the fixed layout\n"
                     : "rewiring DOES NOT beat the fixed layout\n");
  return wins ? 0 : 1;
}
