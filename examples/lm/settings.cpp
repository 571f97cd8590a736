#include "settings.hpp"

#include <CLI/CLI.hpp>
#include <cmath>

namespace lm {
namespace {

template <class Value>
CLI::Option* add_count(CLI::App& app, const char* flag, Value& value, const char* meaning,
                       int least = 1) {
  return app.add_option(flag, value, meaning)->check(CLI::Range(least, 1 << 29).description(""));
}

void add_attention_flags(CLI::App& app, Sparsity& sparsity) {
  auto* window = add_count(app, "--window", sparsity.window, "How many recent tokens a token sees");
  add_count(app, "--first", sparsity.first, "How many of the first tokens it sees too", 0)
      ->needs(window);
  auto* moba = add_count(app, "--moba", sparsity.moba_blocks, "How many blocks it chooses by MoBA");
  moba->excludes(window);
  add_count(app, "--block-size", sparsity.block_size, "The tokens in such a block")->needs(moba);
}

void add_generate_flags(CLI::App& app, Settings& settings) {
  app.add_option("--prompt", settings.prompt, "The text to continue")->required();
  add_count(app, "--tokens", settings.tokens, "The most tokens to add");
  app.add_option("--temperature", settings.temperature, "0 takes the likeliest token");
  add_count(app, "--top-k", settings.top_k, "Draw among so many of the likeliest tokens");
  app.add_option("--top-p", settings.top_p, "Draw among the likeliest that have this probability");
  app.add_option("--repetition-penalty", settings.repetition_penalty, "1 is none");
}

void add_tune_flags(CLI::App& app, Tuning& tuning) {
  app.add_option("--out", tuning.out, "The folder for the checkpoint, and then the model")
      ->required();
  add_count(app, "--steps", tuning.steps, "Training steps");
  add_count(app, "--batch", tuning.batch, "Pieces in a step");
  add_count(app, "--lora", tuning.lora_rank, "Train only corrections of this rank");
  app.add_option("--lr", tuning.learning_rate, "The peak learning rate: 5e-5, or 5e-4 with --lora");
  add_count(app, "--save-every", tuning.save_interval, "Steps between checkpoints");
}

/// The parser's own ranges would let NaN pass.
void check_numbers(const Settings& settings) {
  const auto require = [](bool holds, const char* reason) {
    if (!holds) throw std::runtime_error(reason);
  };
  const auto is_positive = [](std::optional<double> x) {
    return !x || (std::isfinite(*x) && *x > 0);
  };
  require(settings.temperature == 0 || is_positive(settings.temperature),
          "--temperature must be 0 or more");
  require(is_positive(settings.top_p) && settings.top_p.value_or(1) <= 1,
          "--top-p must be above 0 and at most 1");
  require(is_positive(settings.repetition_penalty),
          "--repetition-penalty must be a positive number");
  require(is_positive(settings.tuning.learning_rate), "--lr must be a positive number");
}

}  // namespace

std::optional<Settings> parse_settings(int argc, char** argv) {
  Settings settings;
  std::string device = cuda_available() ? "cuda" : "cpu";
  std::string dtype;
  CLI::App app("Runs a published language model, with the attention of your choice.", "blksprs-lm");
  app.require_subcommand(1)->option_defaults()->always_capture_default()->take_last();
  auto* tokens = app.add_subcommand("tokens", "Print the ids of a text");
  auto* generate = app.add_subcommand("generate", "Print what follows a prompt");
  auto* perplexity = app.add_subcommand("perplexity", "Measure how well the model predicts a text");
  auto* tune = app.add_subcommand("tune", "Train the model on a text");
  for (CLI::App* command : {tokens, generate, perplexity, tune}) {
    command->add_option("--model", settings.folder, "A folder from Hugging Face")
        ->required()
        ->check(CLI::ExistingDirectory);
    if (command != generate)
      command->add_option("--data", settings.data, "A UTF-8 text file")->required();
    command->add_option("--device", device)->check(CLI::IsMember({"cpu", "cuda"}));
    command->add_option("--dtype", dtype, "By default f32 on the CPU, and bf16 on CUDA")
        ->check(CLI::IsMember({"f32", "bf16", "f16"}));
    if (command != tokens) add_attention_flags(*command, settings.sparsity);
  }
  for (CLI::App* command : {generate, tune})
    command->add_option("--seed", settings.seed, "For all that is random");
  add_count(*perplexity, "--context", settings.context, "Tokens in a piece; by default up to 1024",
            2);
  add_count(*tune, "--context", settings.context, "Tokens in a piece; by default up to 512", 2);
  add_generate_flags(*generate, settings);
  add_tune_flags(*tune, settings.tuning);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {  // --help
    app.exit(request);
    return std::nullopt;
  }
  check_numbers(settings);
  settings.command = app.get_subcommands().front()->get_name();
  settings.device = device == "cuda" ? Device::cuda() : Device::cpu();
  if (dtype.empty()) dtype = device == "cuda" ? "bf16" : "f32";
  settings.dtype = dtype == "f32" ? DType::f32 : dtype == "f16" ? DType::f16 : DType::bf16;
  return settings;
}

}  // namespace lm
