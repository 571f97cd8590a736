#include "generator.hpp"

#include <algorithm>
#include <stdexcept>

namespace lm {
namespace {

/// A prompt is read in pieces, so that its activations, and its pages under a window, stay small.
constexpr int64_t kPiece = 2048;

nn::PagedCacheOptions cache_for(const Model& model, int64_t sequences, int64_t longest) {
  const Config& config = model.config();
  const Sparsity& sparsity = model.sparsity();
  nn::PagedCacheOptions options{
      .layers = config.layers,
      .kv_heads = config.block.attention.kv_heads.value_or(config.heads),
      .head_size = config.block.attention.head_size.value_or(config.width / config.heads),
      .sequences = sequences,
      .longest = longest,
      .window = sparsity.window,
      .first = sparsity.first,
      .dtype = model.options().dtype,
      .device = model.options().device};
  const int64_t kept =
      std::min(longest, sparsity.first + sparsity.window.value_or(longest) + kPiece);
  options.pages = sequences * (kept / options.page_size + 3);  // three may be partly used
  return options;
}

}  // namespace

Generator::Generator(const Model& model, Writing writing, int64_t sequences, int64_t longest)
    : model_(model),
      writing_(std::move(writing)),
      cache_(cache_for(model, sequences, longest)),
      last_(Tensor::zeros({sequences, 1}, {DType::i32, model.options().device})),
      has_had_(
          Tensor::zeros({sequences, model.config().vocabulary}, {DType::boolean, last_.device()})),
      step_([this](const std::vector<Tensor>&) { return draw(); }, last_.device()) {}

int64_t Generator::join(Ids prompt) {
  if (prompt.empty()) throw std::runtime_error("expected a prompt of one token or more");
  const NoGrad no_grad;
  const Tensor ids = model_.batch_of(prompt);
  const int64_t row = cache_.join();
  const int64_t known = ids.size(1) - 1;
  for (int64_t first = 0; first < known; first += kPiece) {
    const int64_t end = std::min(first + kPiece, known);
    cache_.extend(row, end - first);
    model_.states(
        ids.slice(1, first, end), [&](int64_t layer) { return cache_.pages(layer, row); }, end);
  }
  last_[row] = ids[0][known];
  has_had_[row] = scatter(has_had_[row].fill_(0), 0, ids[0], true);
  return row;
}

std::vector<int32_t> Generator::take_steps(int64_t count) {
  const NoGrad no_grad;
  std::vector<Tensor> drawn(count);
  for (Tensor& tokens : drawn) {
    cache_.extend(1);
    tokens = step_();
  }
  return cat(drawn).to_vector<int32_t>();
}

Tensor Generator::draw() {
  const auto pages = [&](int64_t layer) { return cache_.pages(layer); };
  Tensor logits = model_.logits(model_.states(last_, pages, cache_.options().longest).squeeze(1));
  if (const double penalty = writing_.repetition_penalty; penalty != 1) {
    has_had_.copy_(scatter(has_had_, 1, last_, true));
    const auto penalised = [&](const Expr& logit, const Expr& has_had) {
      return where(has_had, where(logit > 0, logit / penalty, logit * penalty), logit)
          .to(DType::f32);
    };
    logits = fuse(penalised, logits, has_had_);
  }
  return last_.copy_(sample_tokens(logits, writing_.sampling).unsqueeze(1));
}

void continue_prompt(const Model& model, const Writing& writing, Ids prompt, int64_t most_tokens,
                     const std::function<void(Ids)>& take) {
  model.check_length(std::ssize(prompt) + most_tokens);
  Generator generator(model, writing, 1, std::ssize(prompt) + most_tokens);
  generator.join(prompt);
  const int64_t at_once = model.options().device.is_cuda() ? Generator::kStepsAtOnce : 1;
  for (int64_t left = most_tokens; left > 0; left -= at_once) {
    const std::vector<int32_t> ids = generator.take_steps(std::min(at_once, left));
    const auto end = std::ranges::find_first_of(ids, writing.end_tokens);
    if (end != ids.end()) return take({ids.begin(), end + 1});
    take(ids);
  }
}

}  // namespace lm
