// The GPT-2 example: against transformers' recorded results, if BLKSPRS_GPT2 names the folder of a
// published model, and on a tiny model in the same files.
#include <nlohmann/json.hpp>

#include "../../examples/lm/folder.hpp"
#include "../../examples/lm/generator.hpp"
#include "bad_input/fuzz_targets.hpp"
#include "support/files.hpp"
#include "support/programs.hpp"

using namespace blksprs;
using namespace blksprs::testing;
using Json = nlohmann::json;
using Ids = std::vector<int32_t>;

namespace {

/// Of width 32, with the 256 bytes and "ab" for tokens. The text files are as Windows saves them.
void write_tiny_model(const TemporaryFolder& folder) {
  folder.write("vocab.json", "\uFEFF" + fuzzing::byte_tokens() + R"(,"ab":256})");
  folder.write("merges.txt", "\uFEFF#version: 0.2\r\na b\r\n");
  folder.write("config.json", R"({"n_layer": 1, "n_head": 2, "layer_norm_epsilon": 1e-5})");
  Archive archive{
      {{"wte.weight", Tensor::randn({257, 32}) / 4}, {"wpe.weight", Tensor::randn({48, 32})}}};
  const auto add = [&](const std::string& name, const Shape& shape) {
    archive.tensors[name + ".weight"] = Tensor::randn(shape) / (shape.size() == 2 ? 4 : 1);
    archive.tensors[name + ".bias"] = Tensor::randn({shape.back()}) / 10;
  };
  for (const char* name : {"h.0.ln_1", "h.0.ln_2", "ln_f"}) add(name, {32});
  for (const char* name : {"h.0.attn.c_proj", "h.0.mlp.c_fc", "h.0.mlp.c_proj"})
    add(name, {32, 32});
  add("h.0.attn.c_attn", {32, 96});
  save(folder / "model.safetensors", archive);
}

Tensor logits_of(const lm::Model& model, const Ids& ids) {
  const NoGrad no_grad;
  return model.logits(model.states(model.batch_of(ids)))[0];
}

Ids continued(const lm::Model& model, const Ids& prompt, int64_t count, const Ids& end_tokens) {
  Ids written;
  lm::continue_prompt(model, {.end_tokens = end_tokens}, prompt, count,
                      [&](lm::Ids ids) { written.insert(written.end(), ids.begin(), ids.end()); });
  return written;
}

}  // namespace

TEST_CASE("a published GPT-2 computes what transformers does" *
          doctest::skip(std::getenv("BLKSPRS_GPT2") == nullptr)) {
  const std::filesystem::path folder = std::getenv("BLKSPRS_GPT2");
  const bool is_distilled = Json::parse(contents_of(folder / "config.json"))["n_layer"] == 6;
  const Json expected =
      Json::parse(contents_of(std::string(BLKSPRS_SOURCE_ROOT "/examples/gpt2/expected-") +
                              (is_distilled ? "distilgpt2.json" : "gpt2.json")));
  const auto tokenizer = lm::Tokenizer::from_folder(folder);
  for (const Json& entry : expected["texts"]) {
    CHECK(tokenizer.encode(entry["text"].get<std::string>()) == entry["ids"].get<Ids>());
    CHECK(tokenizer.decode(entry["ids"].get<Ids>()) == entry["text"].get<std::string>());
  }
  const auto model = lm::load_model(folder, Device::best(), DType::f32);
  for (const Json& prompt : expected["prompts"]) {
    const Ids ids = tokenizer.encode(prompt["text"].get<std::string>());
    CHECK(ids == prompt["ids"].get<Ids>());
    const Numbers logits = numbers_of(logits_of(*model, ids)[-1]);
    const Numbers recorded = prompt["last_logits"];
    for (size_t n = 0; n < recorded.size(); ++n)
      CHECK(std::abs(logits.at(n * expected["logit_stride"].get<size_t>()) - recorded[n]) < 1e-3);
    const Ids written =
        continued(*model, ids, expected["greedy_tokens"], {tokenizer.end_token().value_or(-1)});
    CHECK(written == prompt["greedy_ids"].get<Ids>());
    CHECK(tokenizer.decode(written) == prompt["greedy_text"].get<std::string>());
  }

  const TemporaryFolder scratch;
  const ProgramRun run = run_example("blksprs-gpt2", "--model '" + folder.string() + "' --text " +
                                                         scratch.write("story", expected["story"]) +
                                                         " --window " + expected["window"].dump() +
                                                         " --first " + expected["first"].dump());
  INFO(run.output);
  size_t at = 0;
  for (const double perplexity : expected["perplexities"]) {
    at = run.output.find(':', at) + 1;
    CHECK(std::stod(run.output.substr(at)) == doctest::Approx(perplexity).epsilon(1e-3));
  }
}

DEVICE_TEST("GPT-2 decodes through its cache what the CPU computes at once") {
  const TemporaryFolder folder;
  write_tiny_model(folder);
  const auto model = lm::load_model(folder.path(), device, DType::f32);
  Ids ids{5, 256, 77};
  for (const int32_t id : continued(*model, ids, 30, {})) ids.push_back(id);
  const Tensor logits = logits_of(*lm::load_model(folder.path(), Device::cpu(), DType::f32), ids);
  CHECK(argmax(logits, 1).slice(0, 2, 32).to_vector<int32_t>() == Ids(ids.begin() + 3, ids.end()));
  check_close(logits_of(*model, ids), logits, 1e-4);
}

TEST_CASE("blksprs-gpt2 takes long texts, and refuses bad files in one line") {
  const TemporaryFolder folder;
  write_tiny_model(folder);
  const auto run = [&](const std::string& flags) {
    return run_example("blksprs-gpt2",
                       "--device cpu --model " + folder.path().string() + " " + flags);
  };
  const ProgramRun good =
      run("--prompt größe --text " + folder.write("text", std::string(99, 'a') + "b"));
  CHECK((good.status == 0 && good.output.starts_with("größe") &&
         good.says("over 99 tokens, causal")));
  CHECK(run("--tokens 9 --prompt 'a\r\nb'").output == run("--tokens 9 --prompt 'a\nb'").output);
  check_refusal(run("--prompt ''"), "--prompt: it is empty");
  check_refusal(run(""), "--prompt or --text");
  check_refusal(run("--prompt abab --tokens 47"), "leaves room");
  check_refusal(run("--prompt '\xFF'"), "not UTF-8");
  check_refusal(run("--text " + folder.write("text", "a")), "two tokens");
  folder.write("config.json", R"({"n_layer": 1, "n_head": 5, "layer_norm_epsilon": 1e-5})");
  check_refusal(run("--prompt a"), "n_head does not divide");
  folder.write("model.safetensors", "version 1\noid sha256:0\nsize 5\n");
  check_refusal(run("--prompt a"), "Git LFS pointer");
  folder.write("merges.txt", "a c\n");
  check_refusal(run("--prompt a"), "lacks the token \"ac\"");
}
