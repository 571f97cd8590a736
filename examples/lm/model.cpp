#include "model.hpp"

#include <stdexcept>

namespace lm {

Pattern Sparsity::pattern(int64_t length) const {
  if (!window) return Pattern::causal(length);
  const Pattern recent = Pattern::window(length, *window);
  return first == 0 ? recent : recent | (Pattern::prefix(length, first) & Pattern::causal(length));
}

Model::Model(const Config& config)
    : tokens_(add_module("tokens", nn::Embedding(config.vocabulary, config.width))),
      config_(config) {
  const Tensor head = config.is_tied
                          ? tokens_.weight
                          : nn::Linear(config.width, config.vocabulary, {.bias = false}).weight;
  head_ = add_parameter("head", head, &Model::head_);
}

void Model::set_sparsity(const Sparsity& sparsity) {
  sparsity_ = sparsity;
  decltype(nn::MultiHeadAttention::select) select;
  if (const auto count = sparsity.moba_blocks) {
    select = [count = *count, size = sparsity.block_size](const Tensor& q, const Tensor& k,
                                                          const Tensor& lengths) {
      return moba_pattern(q, k, size, count, lengths);
    };
  }
  for_each_module([&](const std::string&, nn::Module& module) {
    if (auto* layer = dynamic_cast<nn::MultiHeadAttention*>(&module)) layer->select = select;
  });
}

void Model::check_length(int64_t length) const {
  if (config_.family == Config::Family::gpt2 && length > config_.positions) {
    throw std::runtime_error("the model has " + std::to_string(config_.positions) +
                             " positions, which leaves room for no sequence of " +
                             std::to_string(length) + " tokens");
  }
}

Tensor Model::batch_of(Ids ids, int64_t rows) const {
  return Tensor::from_vector(std::vector(ids.begin(), ids.end()), {rows, std::ssize(ids) / rows},
                             {DType::i32, options().device});
}

Tensor Model::states(const Tensor& ids) const {
  check_length(ids.size(1));
  const Pattern pattern = sparsity_.pattern(ids.size(1));
  return transform(tokens_(ids), {}, [&](int64_t, const auto& attention, const Tensor& x) {
    return attention(x, pattern);
  });
}

Tensor Model::states(const Tensor& ids, const std::function<KeyPages(int64_t)>& pages,
                     int64_t longest) const {
  const Tensor lengths = pages(0).lengths();
  const Pattern pattern = sparsity_.pattern(longest).last_queries_at(ids.size(1), lengths);
  return transform(tokens_(ids), lengths,
                   [&](int64_t layer, const auto& attention, const Tensor& x) {
                     return attention(x, pattern, pages(layer));
                   });
}

Tensor Model::loss(const Tensor& ids, Reduction reduction) const {
  const Tensor last = states(ids.slice(1, 0, -1));
  const Autocast in_f32(last.dtype());  // without it, the loss would be rounded to that type
  return linear_cross_entropy(last, head_, ids.slice(1, 1, ids.size(1)), {.reduction = reduction});
}

Model::Weights Model::weights() const {
  const NoGrad no_grad;
  Weights all = body_weights();
  if (!config_.is_tied) all[kHeadName] = head_;
  return all;
}

void Model::tie_if_equal() {
  if (sum(head_ != tokens_.weight).item<int64_t>() > 0) return;
  head_ = tokens_.weight;
  config_.is_tied = true;
}

}  // namespace lm
