// Trains a character-level GPT on a text, with nanoGPT's recipe.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <random>
#include <span>

#include "gpt.hpp"
#include "progress.hpp"
#include "text.hpp"

namespace char_lm {
namespace {

constexpr int64_t kValidationInterval = 250;
constexpr int64_t kSampleLength = 400;
constexpr double kSampleTemperature = 0.8;
constexpr int32_t kNoTarget = -100;

using Ids = std::span<const int32_t>;
/// The inputs and their targets.
using Batch = std::vector<Tensor>;

struct Settings {
  std::string data;
  std::string device = cuda_available() ? "cuda" : "cpu";
  int64_t steps = 2000;
  int64_t seed = 1;
  int64_t batch = 12;
  double learning_rate = 1e-3;
  GptShape model;
};

void add_flags(CLI::App& app, Settings& settings) {
  const auto count = [&](const char* flag, int64_t& value, const char* meaning) {
    return app.add_option(flag, value, meaning)->check(CLI::Range(1, 1 << 30).description(""));
  };
  app.option_defaults()->always_capture_default()->take_last();
  app.add_option("--data", settings.data, "A UTF-8 text file")->required();
  app.add_option("--device", settings.device, "cuda computes in bf16")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  count("--steps", settings.steps, "Training steps");
  app.add_option("--seed", settings.seed, "For the weights, batches, dropout and sample");
  count("--layers", settings.model.layers, "Transformer blocks");
  count("--heads", settings.model.heads, "Attention heads; they divide the width");
  count("--width", settings.model.width, "The size of a token's vector");
  count("--context", settings.model.context, "Characters in a sequence");
  count("--batch", settings.batch, "Sequences in a step");
  count("--window", settings.model.window, "How far back a character sees")
      ->default_str("no limit");
  app.add_option("--dropout", settings.model.dropout, "The share of activations dropped");
  app.add_option("--lr", settings.learning_rate, "The peak learning rate; it ends at a tenth");
}

/// What the parser cannot check one flag at a time. The comparisons also refuse NaN.
void check_flags(const Settings& settings) {
  const auto require = [](bool holds, const char* reason) {
    if (!holds) throw std::runtime_error(reason);
  };
  const GptShape& model = settings.model;
  require(model.width % model.heads == 0, "--heads must divide --width");
  require(model.width / model.heads <= 256, "--width / --heads must be at most 256");
  require(model.dropout >= 0 && model.dropout < 1, "--dropout must be at least 0 and below 1");
  require(settings.learning_rate > 0 && std::isfinite(settings.learning_rate),
          "--lr must be a positive number");
}

/// Matrices decay; the norms' weights do not.
nn::AdamW make_optimizer(const Gpt& model) {
  nn::AdamW optimizer({}, {.beta1 = 0.9, .beta2 = 0.99});
  for (const Tensor& parameter : model.parameters()) {
    optimizer.add_parameters({parameter}, parameter.dim() >= 2 ? 0.1 : 0);
  }
  return optimizer;
}

class Trainer {
 public:
  Trainer(const Settings& settings, int64_t vocabulary)
      : settings_(settings),
        device_(settings.device == "cuda" ? Device::cuda() : Device::cpu()),
        model_(vocabulary, settings.model),
        optimizer_(make_optimizer(model_)),
        schedule_{settings.learning_rate, settings.learning_rate / 10, 100, settings.steps},
        random_(settings.seed),
        learn_([this](const Batch& batch) { return learn_from(batch); }, device_) {
    model_.to(device_);
  }

  const Gpt& model() const { return model_; }

  /// Learns from a random batch, and returns its loss.
  Tensor step(Ids text, int64_t index) {
    std::vector<size_t> starts(settings_.batch);
    for (size_t& start : starts) start = random_() % (text.size() - settings_.model.context);
    model_.train();
    optimizer_.set_learning_rate(schedule_(index));
    return learn_(batch_at(text, starts));
  }

  /// The mean loss of every character but the first, with the text cut into contexts.
  double evaluate(Ids text) {
    const NoGrad no_grad;
    model_.eval();
    Tensor total = Tensor::zeros({}, {DType::f64, device_});
    for (size_t next = 0; next + 1 < text.size();) {
      std::vector<size_t> starts;
      for (; next + 1 < text.size() && std::ssize(starts) < settings_.batch;
           next += settings_.model.context) {
        starts.push_back(next);
      }
      total += loss_on(batch_at(text, starts), Reduction::sum);
    }
    return total.item<double>() / static_cast<double>(text.size() - 1);
  }

  std::string sample(const Text& text) {
    const NoGrad no_grad;
    model_.eval();
    std::string written;
    std::vector<int32_t> recent{text.ids.front()};
    std::vector<int32_t> unread = recent;
    Gpt::Caches caches;
    for (int64_t count = 0; count < kSampleLength; ++count) {
      const Tensor last = model_(as_rows(unread, 1), caches)[0][-1].to(DType::f32);
      const auto odds = softmax(last / kSampleTemperature).to_vector<double>();
      recent.push_back(std::discrete_distribution<int32_t>(odds.begin(), odds.end())(random_));
      written += text.alphabet[recent.back()];
      unread = {recent.back()};
      if (std::ssize(recent) <= settings_.model.context) continue;
      // The positions have run out, so the later half of the context starts anew.
      recent.erase(recent.begin(), recent.begin() + std::ssize(recent) / 2);
      unread = recent;
      caches.clear();
    }
    return written;
  }

 private:
  Tensor as_rows(const std::vector<int32_t>& ids, size_t rows) const {
    return Tensor::from_vector(ids, {rows, ids.size() / rows}, {DType::i32, device_});
  }

  /// One context from each start. Positions past the text's end have no target.
  Batch batch_at(Ids text, const std::vector<size_t>& starts) const {
    std::vector<int32_t> inputs;
    std::vector<int32_t> targets;
    for (const size_t start : starts) {
      for (size_t at = start; at < start + settings_.model.context; ++at) {
        inputs.push_back(at < text.size() ? text[at] : 0);
        targets.push_back(at + 1 < text.size() ? text[at + 1] : kNoTarget);
      }
    }
    return {as_rows(inputs, starts.size()), as_rows(targets, starts.size())};
  }

  Tensor loss_on(const Batch& batch, Reduction reduction) const {
    return cross_entropy(model_(batch[0]), batch[1],
                         {.ignore_index = kNoTarget, .reduction = reduction});
  }

  Tensor learn_from(const Batch& batch) {
    optimizer_.zero_grad();
    Tensor loss = loss_on(batch, Reduction::mean);
    loss.backward();
    nn::clip_grad_norm(model_.parameters(), 1);
    optimizer_.step();
    return loss;
  }

  Settings settings_;
  Device device_;
  Gpt model_;
  nn::AdamW optimizer_;
  nn::CosineSchedule schedule_;
  std::mt19937_64 random_;
  CapturedStep learn_;
};

void train(const Settings& settings) {
  const Text text = read_text(settings.data);
  const Ids held_out = Ids(text.ids).last(text.ids.size() / 10);
  const Ids training = Ids(text.ids).first(text.ids.size() - held_out.size());
  if (std::ssize(training) <= settings.model.context || held_out.size() < 2) {
    throw std::runtime_error(fmt::format(
        "{}: {} characters are too short a text to hold out a tenth and fill a context of {}",
        settings.data, text.ids.size(), settings.model.context));
  }

  manual_seed(settings.seed);
  const Autocast precision(settings.device == "cuda" ? DType::bf16 : DType::f32);
  Trainer trainer(settings, std::ssize(text.alphabet));
  fmt::print("{} characters ({} distinct), {} held out; {} parameters on {}\n", text.ids.size(),
             text.alphabet.size(), held_out.size(), trainer.model().parameter_count(),
             settings.device);
  std::cout << trainer.model().pattern(settings.model.context) << std::endl;

  Progress progress(settings.steps, settings.batch * settings.model.context);
  double best = std::numeric_limits<double>::infinity();
  for (int64_t step = 1; step <= settings.steps; ++step) {
    const Tensor loss = trainer.step(training, step - 1);
    if (progress.is_due(step)) progress.report(step, loss.item<double>());
    if (step % kValidationInterval != 0 && step != settings.steps) continue;
    const double validation = trainer.evaluate(held_out);
    progress.print(fmt::format("step {}: validation loss {:.4f}", step, validation));
    if (!std::isfinite(validation)) throw std::runtime_error("the loss diverged; lower --lr");
    best = std::min(best, validation);
  }
  fmt::print("\nsample:\n{}\n\nbest validation loss: {:.4f}\n", trainer.sample(text), best);
}

}  // namespace
}  // namespace char_lm

int main(int argc, char** argv) try {
  char_lm::Settings settings;
  CLI::App app("Trains a character-level GPT on a text.", "blksprs-char-lm");
  char_lm::add_flags(app, settings);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {  // --help
    return app.exit(request);
  }
  char_lm::check_flags(settings);
  char_lm::train(settings);
} catch (const std::exception& error) {
  std::cerr << "blksprs-char-lm: " << error.what() << '\n';
  return 1;
}
