// Runs GPT-2 from Hugging Face's files: continues a prompt, or shows what a window costs in
// perplexity.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "../text.hpp"
#include "model.hpp"
#include "tokenizer.hpp"

namespace gpt2 {
namespace {

struct Settings {
  std::string folder;
  std::string device = cuda_available() ? "cuda" : "cpu";
  std::optional<std::string> prompt;
  std::optional<std::string> text_file;
  int64_t tokens = 40;
  int64_t window = 128;
  int64_t first = 4;
};

void add_flags(CLI::App& app, Settings& settings) {
  const auto positive = CLI::Range(1, 1 << 30).description("");
  app.option_defaults()->always_capture_default();
  app.add_option("--model", settings.folder,
                 "A folder with config.json, model.safetensors, vocab.json and merges.txt")
      ->required();
  app.add_option("--device", settings.device)->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--prompt", settings.prompt, "A text to continue, greedily");
  app.add_option("--tokens", settings.tokens, "How far to continue it")->check(positive);
  app.add_option("--text", settings.text_file, "A UTF-8 file to measure perplexity on");
  app.add_option("--window", settings.window, "How far back a token sees")->check(positive);
  app.add_option("--first", settings.first, "How many of the first tokens all see too")
      ->check(positive);
}

void report_perplexities(const Settings& settings, const Model& model, Model::Ids ids) {
  const auto report = [&](const std::string& name, const Model::PatternFor& pattern_for) {
    fmt::print("perplexity over {} tokens, {}: {:.3f}\n", ids.size(), name,
               model.perplexity(ids, pattern_for));
  };
  report("causal", [](int64_t length) { return Pattern::causal(length); });
  report(fmt::format("window of {}", settings.window),
         [&](int64_t length) { return Pattern::window(length, settings.window); });
  report(fmt::format("window of {} and the first {}", settings.window, settings.first),
         [&](int64_t length) {
           const Pattern first = Pattern::prefix(length, std::min(settings.first, length));
           return Pattern::window(length, settings.window) | (first & Pattern::causal(length));
         });
}

void run(const Settings& settings) {
  if (!settings.prompt && !settings.text_file) throw std::runtime_error("give --prompt or --text");
  const std::filesystem::path folder = settings.folder;
  const Tokenizer tokenizer(examples::read_text(folder / "vocab.json"),
                            examples::read_text(folder / "merges.txt"));
  // Before the model, which is slow to load.
  const std::string prompt =
      settings.prompt ? examples::plain_text("--prompt", *settings.prompt) : "";
  const std::string text = settings.text_file ? examples::read_text(*settings.text_file) : "";
  const Model model(folder, settings.device == "cuda" ? Device::cuda() : Device::cpu());
  if (model.vocabulary() != tokenizer.size())
    throw std::runtime_error(fmt::format("the model has {} tokens, and vocab.json {}",
                                         model.vocabulary(), tokenizer.size()));
  if (settings.prompt) {
    const auto written =
        model.continue_greedily(tokenizer.encode(prompt), settings.tokens, tokenizer.end_of_text());
    std::cout << prompt << tokenizer.decode(written) << std::endl;
  }
  if (settings.text_file) report_perplexities(settings, model, tokenizer.encode(text));
}

}  // namespace
}  // namespace gpt2

int main(int argc, char** argv) try {
  gpt2::Settings settings;
  CLI::App app("Runs GPT-2 from Hugging Face's files.", "blksprs-gpt2");
  gpt2::add_flags(app, settings);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {  // --help
    return app.exit(request);
  }
  gpt2::run(settings);
} catch (const std::exception& error) {
  std::cerr << "blksprs-gpt2: " << error.what() << '\n';
  return 1;
}
