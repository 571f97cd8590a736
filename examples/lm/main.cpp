// Loads a published language model, and tokenises, generates, measures or tunes with it.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>

#include "../progress.hpp"
#include "../text.hpp"
#include "folder.hpp"
#include "generator.hpp"
#include "settings.hpp"

namespace lm {
namespace {

/// Leaves out the first parts of the work, which compile and capture, if others follow.
class Speedometer {
 public:
  void count(int64_t tokens) {
    if (++parts_ == kWarmUp + 1) std::tie(start_, tokens_) = std::pair(end_, 0);
    tokens_ += tokens;
    end_ = Clock::now();
  }

  double tokens_per_second() const {
    return static_cast<double>(tokens_) / std::chrono::duration<double>(end_ - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kWarmUp = 2;

  int64_t parts_ = 0;
  int64_t tokens_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point end_ = start_;
};

void generate(const Settings& settings, const Model& model, const Tokenizer& tokenizer,
              Ids prompt) {
  Writing writing = read_writing(settings.folder);
  SamplingOptions& sampling = writing.sampling;
  const bool asks_to_draw = sampling.temperature == 0 && (settings.top_k || settings.top_p);
  sampling = {settings.temperature.value_or(asks_to_draw ? 1 : sampling.temperature),
              settings.top_k ? settings.top_k : sampling.top_k,
              settings.top_p.value_or(sampling.top_p)};
  writing.repetition_penalty = settings.repetition_penalty.value_or(writing.repetition_penalty);
  if (const auto end = tokenizer.end_token(); end && writing.end_tokens.empty())
    writing.end_tokens = {*end};

  manual_seed(settings.seed);
  TextStream text(tokenizer);
  Speedometer speed;
  continue_prompt(model, writing, prompt, settings.tokens, [&](Ids ids) {
    for (const int32_t id : ids) {
      if (std::ranges::count(writing.end_tokens, id) == 0) std::cout << text.add(id);
    }
    std::cout.flush();
    speed.count(std::ssize(ids));
  });
  std::cout << text.finish() << std::endl;
  fmt::print(stderr, "{:.1f} tokens/s\n", speed.tokens_per_second());
}

void measure_perplexity(const Settings& settings, const Model& model, Ids ids) {
  const int64_t context =
      settings.context.value_or(std::clamp<int64_t>(model.config().positions, 2, 1024));
  model.check_length(context);
  const int64_t pieces = std::ssize(ids) / context;
  if (pieces == 0)
    throw std::runtime_error(
        fmt::format("the text has {} tokens, fewer than --context {}", ids.size(), context));
  const NoGrad no_grad;
  const int64_t at_once =
      std::max<int64_t>((settings.device.is_cuda() ? 16384 : 1024) / context, 1);
  double total = 0;
  Speedometer speed;
  for (int64_t first = 0; first < pieces; first += at_once) {
    const int64_t rows = std::min(at_once, pieces - first);
    const Tensor batch = model.batch_of(ids.subspan(first * context, rows * context), rows);
    total += model.loss(batch, Reduction::sum).item<double>();
    speed.count(batch.numel());
  }
  fmt::print("{} pieces of {} tokens, {:.0f} tokens/s\nperplexity: {:.4f}\n", pieces, context,
             speed.tokens_per_second(),
             std::exp(total / static_cast<double>(pieces * (context - 1))));
}

int run(const Settings& settings) {
  const std::string text = settings.command == "generate"
                               ? examples::plain_text("--prompt", settings.prompt)
                               : examples::read_text(settings.data);
  const Tokenizer tokenizer = Tokenizer::from_folder(settings.folder);
  if (settings.command == "tokens") {
    fmt::print("{}\n", fmt::join(tokenizer.encode(text), " "));
    return 0;
  }
  if (settings.command == "tune") check_out_folder(settings.tuning.out);
  const std::unique_ptr<Model> model = load_model(settings.folder, settings.device, settings.dtype);
  model->set_sparsity(settings.sparsity);
  const std::vector<int32_t> ids = ids_for(*model, tokenizer, text);
  if (settings.command == "generate") generate(settings, *model, tokenizer, ids);
  if (settings.command == "perplexity") measure_perplexity(settings, *model, ids);
  if (settings.command != "tune") return 0;

  Tuning tuning = settings.tuning;
  tuning.seed = settings.seed;
  tuning.context = settings.context.value_or(
      std::max<int64_t>(std::min({tuning.context, model->config().positions, std::ssize(ids)}), 2));
  return tune(*model, settings.folder, ids, tuning) ? 0 : 128 + examples::interruption();
}

}  // namespace
}  // namespace lm

int main(int argc, char** argv) try {
  const std::optional<lm::Settings> settings = lm::parse_settings(argc, argv);
  return settings ? lm::run(*settings) : 0;
} catch (const std::exception& error) {
  std::cerr << "blksprs-lm: " << error.what() << '\n';
  return 1;
}
