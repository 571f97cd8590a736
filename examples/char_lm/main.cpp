// Trains a character-level GPT on a text, with nanoGPT's recipe.
#include <fmt/core.h>

#include <cstdio>
#include <iostream>

#include "../progress.hpp"
#include "../text.hpp"
#include "checkpoint.hpp"
#include "trainer.hpp"

namespace char_lm {
namespace {

using distributed::ProcessGroup;

constexpr int64_t kValidationInterval = 250;
constexpr int64_t kSampleLength = 400;

std::string sample(Trainer& trainer, const Alphabet& alphabet, Ids prompt) {
  std::string text;
  for (const int32_t id : trainer.sample(prompt, kSampleLength)) text += alphabet[id];
  return text;
}

void continue_prompt(const Settings& settings, const Checkpoint& checkpoint,
                     const ProcessGroup& group) {
  const std::string prompt = examples::plain_text("--prompt", *settings.prompt);
  const Alphabet alphabet(checkpoint.alphabet);
  const std::vector<int32_t> ids = alphabet.ids_of(prompt);
  Trainer trainer(settings, alphabet.size(), group);
  trainer.load_model_from(checkpoint.state);
  fmt::print("{}{}\n", prompt, sample(trainer, alphabet, ids));
}

void require_finite(double loss) {
  if (!std::isfinite(loss)) throw std::runtime_error("the loss diverged; lower --lr");
}

/// The signal that has reached any of the processes, or 0.
int common_interruption(const ProcessGroup& group) {
  const Tensor own = Tensor::full({}, examples::interruption(), DType::i32);
  return distributed::all_reduce(group, own, distributed::Reduce::max).item<int>();
}

/// Returns the signal that stopped it, or 0 if it reached the last step.
int take_steps(const Settings& settings, const Alphabet& alphabet, Trainer& trainer, Ids training,
               Ids held_out, const ProcessGroup& group) {
  const auto save = [&] {
    group.on_first_rank([&] { write_checkpoint(settings, alphabet, trainer); });
  };
  const bool saves = !settings.checkpoint.empty();
  if (saves) {
    examples::catch_interruptions();
    // A file that cannot be written shows before the work, and not after it.
    if (trainer.steps_taken() == 0) save();
  }
  examples::Progress progress(trainer.steps_taken(), settings.steps,
                              settings.batch * settings.model.context, group.size() > 1);
  while (trainer.steps_taken() < settings.steps) {
    const Tensor loss = trainer.step(training);
    const int64_t step = trainer.steps_taken();
    const auto is_due = [&](int64_t interval) {
      return step % interval == 0 || step == settings.steps;
    };
    if (progress.is_due(step)) progress.report(step, loss.item<double>());
    if (is_due(kValidationInterval)) {
      const double validation = trainer.validate(held_out);
      progress.print(fmt::format("step {}: validation loss {:.4f}", step, validation));
      require_finite(validation);
    }
    const int signal = saves ? common_interruption(group) : 0;
    const bool stops = signal != 0;
    if (saves && (stops || is_due(settings.save_interval))) {
      require_finite(loss.item<double>());
      save();
    }
    if (stops) {
      progress.print(fmt::format("stopped after step {}; the same command resumes", step));
      return signal;
    }
  }
  return 0;
}

int train(const Settings& settings, const std::optional<Checkpoint>& checkpoint,
          const ProcessGroup& group) {
  if (!settings.divides_context && settings.batch < group.size()) {
    throw std::runtime_error(fmt::format(
        "--batch must have a sequence for each of the {} processes; or use --divide-context",
        group.size()));
  }
  const std::string text = examples::read_text(settings.data);
  const Alphabet alphabet(text);
  const std::vector<int32_t> ids = alphabet.ids_of(text);
  const Ids held_out = Ids(ids).last(ids.size() / 10);
  const Ids training = Ids(ids).first(ids.size() - held_out.size());
  if (std::ssize(training) <= settings.model.context || held_out.size() < 2) {
    throw std::runtime_error(fmt::format(
        "{}: {} characters are too short a text to hold out a tenth and fill a context of {}",
        settings.data, ids.size(), settings.model.context));
  }
  if (checkpoint && checkpoint->alphabet != alphabet.joined())
    throw std::runtime_error(settings.checkpoint + " comes from another text than " +
                             settings.data);

  Trainer trainer(settings, alphabet.size(), group);
  if (checkpoint) trainer.load_from(checkpoint->state);
  fmt::print("{} characters ({} distinct), {} held out; {} parameters on {}{}\n", ids.size(),
             alphabet.size(), held_out.size(), trainer.model().parameter_count(), settings.device,
             group.size() > 1 ? fmt::format(" in {} processes", group.size()) : "");
  if (checkpoint) fmt::print("resuming after step {}\n", trainer.steps_taken());
  if (const GptShape& model = settings.model; model.attention == "dense") {
    std::cout << trainer.model().pattern(model.context) << std::endl;
  } else {
    std::cout << model.attention << ": each character chooses " << model.blocks << " blocks of "
              << model.block_size << std::endl;
  }

  if (const int signal = take_steps(settings, alphabet, trainer, training, held_out, group))
    return 128 + signal;
  if (group.rank() > 0) return 0;
  fmt::print("\nsample:\n{}\n\nbest validation loss: {:.4f}\n",
             sample(trainer, alphabet, training.first(1)), trainer.best_loss());
  return 0;
}

int run(int argc, char** argv) {
  std::optional<Settings> settings = parse_settings("", argc, argv);
  if (!settings) return 0;
  const ProcessGroup group({settings->timeout});
  if (group.rank() > 0 && std::freopen("/dev/null", "w", stdout) == nullptr)
    throw std::runtime_error("cannot silence this process");
  const std::optional<Checkpoint> checkpoint = read_checkpoint(*settings);
  if (checkpoint) {
    settings = parse_settings(checkpoint->flags, argc, argv);
    check_same_model(settings->model, *checkpoint);
  }
  manual_seed(settings->seed);
  set_deterministic(settings->deterministic);
  const Autocast precision(settings->device == "cuda" ? DType::bf16 : DType::f32);
  if (!settings->prompt) return train(*settings, checkpoint, group);
  continue_prompt(*settings, *checkpoint, group);
  return 0;
}

}  // namespace
}  // namespace char_lm

int main(int argc, char** argv) try {
  return char_lm::run(argc, argv);
} catch (const std::exception& error) {
  std::cerr << "blksprs-char-lm: " << error.what() << '\n';
  return 1;
}
