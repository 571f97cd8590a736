// Runs GPT-2 from Hugging Face's files: continues a prompt, or shows what a window costs in
// perplexity.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <iostream>

#include "../lm/folder.hpp"
#include "../lm/generator.hpp"
#include "../text.hpp"

namespace gpt2 {
namespace {

using namespace lm;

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

/// Over all tokens but the first, with the text cut into contexts.
double perplexity(const Model& model, Ids ids) {
  if (ids.size() < 2) throw std::runtime_error("a perplexity needs a text of two tokens or more");
  const NoGrad no_grad;
  const int64_t count = std::ssize(ids) - 1;
  const int64_t context = model.config().positions;
  double total = 0;
  for (int64_t first = 0; first < count; first += context) {
    const Ids piece = ids.subspan(first, std::min(context, count - first) + 1);
    total += model.loss(model.batch_of(piece), Reduction::sum).item<double>();
  }
  return std::exp(total / static_cast<double>(count));
}

void report_perplexities(const Settings& settings, Model& model, Ids ids) {
  const auto report = [&](const std::string& name, const Sparsity& sparsity) {
    model.set_sparsity(sparsity);
    fmt::print("perplexity over {} tokens, {}: {:.3f}\n", ids.size(), name, perplexity(model, ids));
  };
  report("causal", {});
  report(fmt::format("window of {}", settings.window), {settings.window});
  report(fmt::format("window of {} and the first {}", settings.window, settings.first),
         {settings.window, settings.first});
}

void run(const Settings& settings) {
  if (!settings.prompt && !settings.text_file) throw std::runtime_error("give --prompt or --text");
  const Tokenizer tokenizer = Tokenizer::from_folder(settings.folder);
  // Before the model, which is slow to load.
  const std::string prompt =
      settings.prompt ? examples::plain_text("--prompt", *settings.prompt) : "";
  const std::string text = settings.text_file ? examples::read_text(*settings.text_file) : "";
  const std::unique_ptr<Model> model = load_model(
      settings.folder, settings.device == "cuda" ? Device::cuda() : Device::cpu(), DType::f32);
  if (settings.prompt) {
    std::vector<int32_t> written;
    continue_prompt(*model, {.end_tokens = {tokenizer.end_token().value_or(-1)}},
                    ids_for(*model, tokenizer, prompt), settings.tokens,
                    [&](lm::Ids ids) { written.insert(written.end(), ids.begin(), ids.end()); });
    std::cout << prompt << tokenizer.decode(written) << std::endl;
  }
  if (settings.text_file) report_perplexities(settings, *model, ids_for(*model, tokenizer, text));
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
