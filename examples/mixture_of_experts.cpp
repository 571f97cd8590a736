// A dropless mixture of experts, in the manner of MegaBlocks (Gale et al., 2022). Tokens are sorted
// by expert and padded to whole blocks, so all experts together are two block-sparse products. The
// layout follows the routing, and is rebuilt on the tensors' device in every step.
#include "support.hpp"

using namespace blksprs;

namespace {

constexpr int kBlock = 32;
constexpr int kExperts = 8;
constexpr int kChoices = 2;
constexpr int kWidth = 64;
constexpr int kHidden = 4 * kBlock;

class MixtureOfExperts : public nn::Module {
 public:
  /// x is [tokens, width].
  Tensor operator()(const Tensor& x) const {
    const Options integers{DType::i64, x.device()};
    const auto [gates, choices] = route(x);

    // Each choice of each token gets a row among its expert's blocks.
    const Tensor order = argsort(choices.flatten());
    const Tensor experts = index_select(choices.flatten(), 0, order);
    const Tensor tokens = whole_part(order, kChoices);
    const Tensor counts = sum(experts.unsqueeze(1) == Tensor::arange(kExperts, integers), 0);
    const Tensor blocks = whole_part(counts + (kBlock - 1), kBlock);
    const Tensor block_ends = cumsum(blocks);
    const Tensor padding_before = (block_ends - blocks) * kBlock - (cumsum(counts) - counts);
    const Tensor rows =
        Tensor::arange(order.numel(), integers) + index_select(padding_before, 0, experts);

    // There is room for the most padding that any routing needs; spare block rows stay empty.
    const int64_t block_rows = order.numel() / kBlock + kExperts;
    const Tensor expert_of_row =
        sum(Tensor::arange(block_rows, integers).unsqueeze(1) >= block_ends, 1, true);
    const Tensor expert_of_col =
        whole_part(Tensor::arange(kExperts * kHidden / kBlock, integers), kHidden / kBlock);
    const Layout layout = Layout::from_grid(expert_of_row == expert_of_col, kBlock);

    const Tensor sorted = index_add(Tensor::zeros({block_rows * kBlock, kWidth}, x.options()), 0,
                                    rows, index_select(x, 0, tokens));
    const Tensor results = matmul(gelu(matmul(sorted, up_, layout)), down_);
    const Tensor weights = index_select(gates.flatten(), 0, order).unsqueeze(1);
    return index_add(Tensor::zeros(x.shape(), x.options()), 0, tokens,
                     index_select(results, 0, rows) * weights);
  }

  /// The same function, with every expert applied to every token.
  Tensor by_loop(const Tensor& x) const {
    const auto [gates, choices] = route(x);
    const std::vector<Tensor> ups = chunk(up_, kExperts, 1);
    const std::vector<Tensor> downs = chunk(down_, kExperts, 0);
    Tensor total = Tensor::zeros(x.shape(), x.options());
    for (int expert = 0; expert < kExperts; ++expert) {
      const Tensor weight = sum(where(choices == expert, gates, 0), 1, true);
      total = total + weight * matmul(gelu(matmul(x, ups[expert])), downs[expert]);
    }
    return total;
  }

 private:
  static Tensor whole_part(const Tensor& x, int divisor) {
    return (x.to(DType::f64) / divisor).to(DType::i64);
  }
  TopK route(const Tensor& x) const { return topk(softmax(router_(x)), kChoices); }

  nn::Linear& router_ = add_module("router", nn::Linear(kWidth, kExperts));
  Tensor up_ = add_parameter("up", Tensor::randn({kWidth, kExperts* kHidden}) / 8);
  Tensor down_ = add_parameter("down", Tensor::randn({kExperts * kHidden, kWidth}) / 16);
};

}  // namespace

int main(int argc, char** argv) {
  const Device device = chosen_device(argc, argv);
  MixtureOfExperts layer;
  layer.to(device);
  nn::AdamW optimizer(layer.parameters(), {.learning_rate = 3e-3});
  for (int step = 0; step <= 30; ++step) {
    const Tensor x = Tensor::randn({300, kWidth}, device);
    if (step % 10 == 0 && !agree(layer(x), layer.by_loop(x), layer.parameters())) {
      std::cout << "step " << step << " DIFFERS from a loop over the experts\n";
      return 1;
    }
    const Tensor loss = mean(pow(layer(x) - sin(x), 2));
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    if (step % 10 == 0) std::cout << "step " << step << ": loss " << loss.item<float>() << '\n';
  }
  std::cout << "agrees with a loop over the experts\n";
}
