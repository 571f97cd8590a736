// The readers of the GPT-2 example's small files, and of both programs' texts.
#include <doctest/doctest.h>

#include <functional>

#include "../../examples/gpt2/config.hpp"
#include "../../examples/gpt2/tokenizer.hpp"
#include "../../examples/text.hpp"
#include "fuzz_targets.hpp"

using namespace std::string_literals;

namespace {

void check_refused(const std::string& reason, const std::function<void()>& call) {
  std::string message;
  try {
    call();
  } catch (const std::runtime_error& error) {
    message = error.what();
  }
  CHECK_MESSAGE(message.find(reason) != std::string::npos, message, " lacks: ", reason);
}

gpt2::Tokenizer bytes_and(const std::string& members, const std::string& merges) {
  return {fuzzing::byte_tokens() + members + '}', merges};
}

}  // namespace

TEST_CASE("the tokenizer fuzzer's seeds come back from their tokens") {
  for (const std::string& seed : fuzzing::tokenizer_seeds())
    CHECK(fuzzing::encode_and_decode(seed));
}

TEST_CASE("merges apply in the order of their lines, however those are spaced") {
  const std::string tokens = R"(,"ab":256,"bc":257,"<pad>":258)";
  CHECK(bytes_and(tokens, "a b\nb c").encode("abc") == std::vector{256, 66});
  CHECK(bytes_and(tokens, "#version: 0.2\n\n b\tc \na  b\n").encode("abc") == std::vector{64, 257});
}

TEST_CASE("a bad vocab.json is refused, with the token at fault") {
  const auto check = [](const std::string& members, const std::string& reason) {
    check_refused(reason, [&] { bytes_and(members, ""); });
  };
  check(R"(,"ab)", "vocab.json: [json.exception.parse_error");
  check(R"(,"ab":{})", "no nesting");
  check(R"(,"ab":)" + std::string(100'000, '['), "no nesting");
  for (const std::string id : {"257", "-1", "4294967552", "1.5", "\"256\""})
    check(R"(,"ab":)" + id, "the id of \"ab\" to be an integer below 257");
  check(R"(,"ab":7)", "one token, not empty, for the id 7");
  check(R"(,"":256)", "one token, not empty, for the id 256");
  check(R"(,"▁a":256)", "\"▁\" (U+2581), which spells no byte");
  check(R"(,"a\n":256)", R"("a\n" has U+000A)");
  check_refused("lacks the token \"!\"", [] { gpt2::parse_vocabulary("{}", ""); });
  check_refused("one JSON object", [] { gpt2::parse_vocabulary("7", ""); });
}

TEST_CASE("a bad merges.txt is refused, with the line at fault") {
  const auto check = [](const std::string& merges, const std::string& reason) {
    check_refused(reason, [&] { bytes_and(R"(,"ab":256,"abc":257)", merges); });
  };
  check("a b\nab", "line 2: expected two tokens");
  check("a b c", "line 1: expected two tokens");
  check("a b\n\nab d", "line 3: the vocabulary lacks the token \"abd\"");
  check("a b\n", "no line makes the token \"abc\"; is the file cut short?");
}

TEST_CASE("a bad config.json is refused, with the key at fault") {
  const auto check = [](const std::string& member, const std::string& reason) {
    const std::string good = R"({"n_layer":1,"n_head":2,"layer_norm_epsilon":1e-5,)";
    check_refused("config.json: " + reason, [&] { gpt2::parse_config(good + member + '}'); });
  };
  check("", "[json.exception.parse_error");
  for (const std::string count : {"0", "2.5", "\"2\"", "null", "18446744073709551615"})
    check(R"("n_head":)" + count, "expected n_head to be a positive integer");
  check(R"("layer_norm_epsilon":"1e-5")", "expected layer_norm_epsilon");
  check(R"("activation_function":"relu")", "expected activation_function to be \"gelu_new\"");
}

TEST_CASE("a text is the same with any line ends, and is refused in other encodings") {
  const std::string plain = "größer\n\nмир 東京 مرحبا e\u0301\u00A0🙂\n";
  for (const std::string end : {"\n", "\r\n", "\r"}) {
    std::string bytes = "\uFEFF";
    for (const char byte : plain) bytes += byte == '\n' ? end : std::string{byte};
    CHECK(examples::plain_text("file", bytes) == plain);
  }
  const auto check = [](const std::string& bytes, const std::string& reason) {
    check_refused("file: " + reason, [&] { examples::plain_text("file", bytes); });
  };
  check("\xFF\xFEx\0\0\0"s, "line 1 is not UTF-8");
  check("\xFF\xFE\0\0x\0\0\0"s, "line 1 is not UTF-8");
  check("one\r\ntwo\rcaf\xE9", "line 3 is not UTF-8");
  check("\x93\x8C\x8B\x9E", "line 1 is not UTF-8");  // Shift JIS
}
