// The layers and optimisers, driven as operations.py drives PyTorch's.
#include "operations.hpp"

namespace blksprs::testing::pytorch {
namespace {

/// Puts the arguments from `first` on in the place of the layers' weights and biases.
template <class... Layers>
void take_parameters(const Call& c, size_t first, Layers&... layers) {
  ((layers.weight = c[first], layers.bias = c[first + 1], first += 2), ...);
}

template <class Layer>
Tensor applied(Layer layer, const Call& c) {
  take_parameters(c, 1, layer);
  return layer(c[0]);
}

Tensor embedded(const Call& c) {
  nn::Embedding layer(c[1].size(0), c[1].size(1));
  layer.weight = c[1];
  return layer(c[0]);
}

Tensor dropped(const Call& c) {
  nn::Dropout layer(c.number(1));
  layer.train(c.flag(2));
  return layer(c[0]);
}

Tensor attended(const Call& c) {
  const nn::MultiHeadAttention layer(c[0].size(-1), c.integer(2));
  take_parameters(c, 3, layer.qkv, layer.output);
  return layer(c[0], Pattern::from_mask(c[1]));
}

Tensor transformed(const Call& c) {
  const nn::TransformerBlock block(c[0].size(-1), c.integer(2), {.expansion = 2});
  take_parameters(c, 3, block.attention.qkv, block.attention.output, block.up, block.down,
                  block.attention_norm, block.mlp_norm);
  return block(c[0], Pattern::from_mask(c[1]));
}

void give_gradient(const Tensor& parameter, const Tensor& grad) {
  parameter.clone().backward(grad);
}

/// Two parameters after each step, as the rate falls. The second has its own weight decay, and no
/// gradient in steps 0 and 2.
template <class Optimizer, class Settings>
Tensor history(const Call& c, const Settings& settings) {
  const Tensor second = c[0].clone().set_requires_grad();
  const Tensor first = c[0].set_requires_grad();
  Optimizer optimizer({first}, settings);
  optimizer.add_parameters({second}, c.number(3));
  std::vector<Tensor> states;
  for (int step = 0; step < c[1].size(0); ++step) {
    optimizer.zero_grad();
    give_gradient(first, c[1][step]);
    if (step != 0 && step != 2) give_gradient(second, c[1][step]);
    optimizer.set_learning_rate(c.number(2) / (step + 1));
    optimizer.step();
    states.push_back(stack({first.detach(), second.detach()}));
  }
  return stack(states);
}

template <class Optimizer>
Tensor with_defaults(const Call& c) {
  const Tensor parameter = c[0].set_requires_grad();
  Optimizer optimizer({parameter});
  for (const Tensor& grad : unbind(c[1])) {
    optimizer.zero_grad();
    give_gradient(parameter, grad);
    optimizer.step();
  }
  return parameter.detach();
}

/// The norm, then the gradients. One more parameter has none.
std::vector<Tensor> clipped(const Call& c) {
  std::vector parameters{Tensor::zeros({1}, c.device).set_requires_grad()};
  for (const Tensor& grad : c.tensors_from(1)) {
    parameters.push_back(Tensor::zeros(grad.shape(), grad.options()).set_requires_grad());
    give_gradient(parameters.back(), grad);
  }
  std::vector results{nn::clip_grad_norm(parameters, c.number(0))};
  for (size_t n = 1; n < parameters.size(); ++n) results.push_back(parameters[n].grad());
  return results;
}

Tensor as_tensor(const std::vector<double>& numbers) {
  return Tensor::from_vector(numbers, {numbers.size()}, DType::f64);
}

Tensor rates(const nn::CosineSchedule& schedule) {
  std::vector<double> all;
  for (int64_t step = 0; step <= schedule.total_steps; ++step) all.push_back(schedule(step));
  return as_tensor(all);
}

/// The parameter at the end, and the scale after each step.
std::vector<Tensor> scaled_steps(const Call& c) {
  const Tensor parameter = c[0].set_requires_grad();
  nn::SGD optimizer({parameter}, {.learning_rate = 0.125, .momentum = 0.5});
  nn::LossScaler scaler({c.number(2), c.integer(3)});
  std::vector<double> scales;
  for (const Tensor& grad : unbind(c[1])) {
    optimizer.zero_grad();
    scaler.scaled(sum(parameter * grad)).backward();
    scaler.step(optimizer);
    scales.push_back(scaler.scale());
  }
  return {parameter.detach(), as_tensor(scales)};
}

}  // namespace

Operations training_operations() {
  return {
      OPERATION("Linear", applied(nn::Linear(c[1].size(1), c[1].size(0)), c)),
      OPERATION("LayerNorm", applied(nn::LayerNorm(c[0].size(-1)), c)),
      OPERATION("Embedding", embedded(c)),
      OPERATION("Dropout", dropped(c)),
      OPERATION("MultiHeadAttention", attended(c)),
      OPERATION("TransformerBlock", transformed(c)),
      OPERATION("SGD", history<nn::SGD>(c, nn::SGDOptions{0, c.number(5), c.number(4)})),
      OPERATION("AdamW", history<nn::AdamW>(c, nn::AdamWOptions{0, c.number(5), c.number(6),
                                                                c.number(7), c.number(4)})),
      OPERATION("default_SGD", with_defaults<nn::SGD>(c)),
      OPERATION("default_AdamW", with_defaults<nn::AdamW>(c)),
      OPERATION("clip_grad_norm", clipped(c)),
      OPERATION("CosineSchedule", rates({c.number(0), c.number(1), c.integer(2), c.integer(3)})),
      OPERATION("LossScaler", scaled_steps(c)),
  };
}

}  // namespace blksprs::testing::pytorch
