// Attention from three sparse ops, for when you want to see or change the weights in between.
#include "support.hpp"

using namespace blksprs;

int main(int argc, char** argv) {
  const Options options{.device = chosen_device(argc, argv), .requires_grad = true};
  const Tensor q = Tensor::randn({2, 4, 500, 64}, options);
  const Tensor k = Tensor::randn(q.shape(), options);
  const Tensor v = Tensor::randn(q.shape(), options);
  const Pattern pattern = Pattern::window(500, 100);

  const BlksprsTensor scores = matmul(q, k.transpose(-2, -1), pattern.layout(32)) / 8;
  const BlksprsTensor weights = softmax(scores, pattern);  // the pattern trims the blocks' corners
  const Tensor out = matmul(weights, v);

  std::cout << weights.layout() << '\n';
  const bool same = agree(out, attention(q, k, v, pattern), {q, k, v});
  std::cout << (same ? "agrees with" : "DIFFERS from") << " the fused op\n";
  return same ? 0 : 1;
}
