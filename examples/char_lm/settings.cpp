#include "settings.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>

namespace char_lm {
namespace {

void add_flags(CLI::App& app, Settings& settings) {
  const auto count = [&](const char* flag, int64_t& value, const char* meaning) {
    return app.add_option(flag, value, meaning)->check(CLI::Range(1, 1 << 30).description(""));
  };
  app.option_defaults()->always_capture_default()->take_last();
  app.add_option("--data", settings.data, "A UTF-8 text file");
  app.add_option("--checkpoint", settings.checkpoint,
                 "A file to save to, and to resume from if it is there");
  count("--save-every", settings.save_interval, "Steps between checkpoints");
  app.add_option("--prompt", settings.prompt,
                 "Continue this text from the checkpoint, and do not train");
  app.add_flag("--deterministic", settings.deterministic,
               "The same bits on every run; slower on cuda");
  app.add_flag("--divide-context", settings.divides_context,
               "Under mpirun, deal out each sequence's characters, and not the sequences");
  app.add_option("--timeout", settings.timeout,
                 "Under mpirun, seconds to wait for other processes");
  app.add_option("--device", settings.device, "cuda computes in bf16")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  count("--steps", settings.steps, "Training steps");
  app.add_option("--seed", settings.seed, "For the weights, batches, dropout and sample");
  count("--layers", settings.model.layers, "Transformer blocks");
  count("--heads", settings.model.heads, "Attention heads; they divide the width");
  count("--width", settings.model.width, "The size of a token's vector");
  count("--context", settings.model.context, "Characters in a sequence");
  count("--batch", settings.batch, "Sequences in a step, of all processes together");
  count("--window", settings.model.window, "How far back a character sees")
      ->default_str("no limit");
  app.add_option("--attention", settings.model.attention,
                 "With moba or nsa, each character chooses blocks")
      ->check(CLI::IsMember({"dense", "moba", "nsa"}));
  count("--block-size", settings.model.block_size, "Characters in such a block");
  count("--blocks", settings.model.blocks, "How many of them a character sees");
  count("--experts", settings.model.experts, "Experts in each MLP, of which a character takes two")
      ->default_str("none");
  app.add_option("--dropout", settings.model.dropout, "The share of activations dropped");
  app.add_option("--lr", settings.learning_rate, "The peak learning rate; it ends at a tenth");
}

/// What the parser cannot check one flag at a time. The comparisons also refuse NaN.
void check_flags(const Settings& settings) {
  const auto require = [](bool holds, const char* reason) {
    if (!holds) throw std::runtime_error(reason);
  };
  require(settings.prompt || !settings.data.empty(), "--data is required");
  require(!settings.prompt || !settings.checkpoint.empty(), "--prompt needs a --checkpoint");
  const GptShape& model = settings.model;
  require(model.width % model.heads == 0, "--heads must divide --width");
  require(model.width / model.heads <= 256, "--width / --heads must be at most 256");
  require(model.attention != "nsa" || model.block_size % 4 == 0,
          "--attention nsa needs a --block-size that 4 divides");
  require(model.attention != "nsa" || !settings.divides_context,
          "--divide-context does not work with --attention nsa");
  require(settings.timeout > 0, "--timeout must be a positive number");
  require(model.experts != 1, "--experts must be at least 2");
  require(model.dropout >= 0 && model.dropout < 1, "--dropout must be at least 0 and below 1");
  require(settings.learning_rate > 0 && std::isfinite(settings.learning_rate),
          "--lr must be a positive number");
}

}  // namespace

std::string Settings::lasting_flags() const {
  return fmt::format(
      "--steps={} --save-every={} --seed={} --layers={} --heads={} --width={} --context={} "
      "--batch={} --dropout={} --lr={} --deterministic={} --attention={} --block-size={} "
      "--blocks={}{}{}",
      steps, save_interval, seed, model.layers, model.heads, model.width, model.context, batch,
      model.dropout, learning_rate, deterministic, model.attention, model.block_size, model.blocks,
      model.window > 0 ? fmt::format(" --window={}", model.window) : "",
      model.experts > 0 ? fmt::format(" --experts={}", model.experts) : "");
}

std::optional<Settings> parse_settings(const std::string& earlier, int argc, char** argv) {
  Settings settings;
  CLI::App app("Trains a character-level GPT on a text.", "blksprs-char-lm");
  add_flags(app, settings);
  app.parse(earlier);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {  // --help
    app.exit(request);
    return std::nullopt;
  }
  check_flags(settings);
  return settings;
}

}  // namespace char_lm
