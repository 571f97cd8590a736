// The readers of a tokenizer's files, and of the example programs' texts.
#include <doctest/doctest.h>

#include <functional>

#include "../../examples/lm/tokenizer/tokenizer.hpp"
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

lm::Tokenizer from_vocab(const std::string& vocab_json, const std::string& merges) {
  return lm::Tokenizer::from_files({{"vocab.json", vocab_json}, {"merges.txt", merges}});
}

lm::Tokenizer bytes_and(const std::string& members, const std::string& merges) {
  return from_vocab(fuzzing::byte_tokens() + members + '}', merges);
}

/// The bytes, "ab" and "bc". Of two equal keys the later counts, so the arguments can replace any.
lm::Tokenizer from_json(const std::string& members, const std::string& model_members = "",
                        const std::string& config = "{}") {
  const std::string json = R"({"pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false},)"
                           R"("model":{"merges":["a b"],"vocab":)" +
                           fuzzing::byte_tokens() + R"(,"ab":256,"bc":257})" + model_members + '}' +
                           members + '}';
  return lm::Tokenizer::from_files({{"tokenizer.json", json}, {"tokenizer_config.json", config}});
}

std::string split_by(const std::string& pattern) {
  return R"(,"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Split","pattern":{"Regex":")" +
         pattern + R"("}},{"type":"ByteLevel","add_prefix_space":false,"use_regex":false}]})";
}

std::string repeated(const std::string& text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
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
  check_refused("lacks the token \"!\"", [] { from_vocab("{}", ""); });
  check_refused("one JSON object", [] { from_vocab("7", ""); });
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

TEST_CASE("tokenizer.json gives its merges as strings or pairs, and may take words whole") {
  CHECK(from_json("").encode("abc") == std::vector{256, 66});
  CHECK(from_json("", R"(,"merges":[["b","c"],["a","b"]])").encode("abc") == std::vector{64, 257});
  CHECK(from_json("").encode("bc") == std::vector{65, 66});
  CHECK(from_json("", R"(,"ignore_merges":true)").encode("bc") == std::vector{257});
}

TEST_CASE("a byte without a token is dropped, or becomes the unknown token") {
  const std::string vocab = R"(,"vocab":{"a":0,"b":1,"ab":2,"<unk>":9})";
  CHECK(from_json("", vocab).encode("axb") == std::vector{2});
  const lm::Tokenizer tokenizer = from_json("", vocab + R"(,"unk_token":"<unk>")");
  CHECK(tokenizer.encode("axb") == std::vector{0, 9, 1});
  CHECK(tokenizer.size() == 10);
  CHECK(tokenizer.decode(std::vector{-1, 0, 5, 9, 10}) == "a<unk>");
}

TEST_CASE("added tokens follow the vocabulary, and one of them is the end token") {
  const std::string added =
      R"(,"added_tokens":[{"id":258,"content":"<é>"},{"id":999,"content":"<|endoftext|>"}])";
  const lm::Tokenizer tokenizer = from_json(added);
  CHECK(tokenizer.size() == 260);
  CHECK(tokenizer.encode("a<é><|endoftext|>") == std::vector{64, 258, 259});
  CHECK(tokenizer.decode(std::vector{258, 259}) == "<é><|endoftext|>");
  CHECK(tokenizer.end_token() == 259);
  CHECK(from_json(added, "", R"({"eos_token":{"content":"<é>"}})").end_token() == 258);
  CHECK(!from_json("").end_token());
  CHECK(!bytes_and("", "").end_token());
}

TEST_CASE("long runs of one character take no quadratic time") {
  constexpr int kCount = 100'000;
  const auto qwen = from_json("", "", R"({"tokenizer_class":"Qwen2Tokenizer"})");
  CHECK(qwen.encode(repeated("ab", kCount)) == std::vector(kCount, 256));
  CHECK(qwen.encode(repeated(" ", kCount)) == std::vector(kCount, 220));
  const bool are_accents_sorted = qwen.decode(qwen.encode(repeated("\u0301\u0323", kCount))) ==
                                  repeated("\u0323", kCount) + repeated("\u0301", kCount);
  CHECK(are_accents_sorted);
}

TEST_CASE("a bad tokenizer.json is refused, with the key at fault") {
  const auto check_file = [](const std::string& text, const std::string& reason) {
    check_refused("tokenizer.json: " + reason, [&] {
      lm::Tokenizer::from_files({{"tokenizer.json", text}});
    });
  };
  check_file(R"({"model":{"vocab":{"é)", "[json.exception.parse_error");
  check_file("[]", "expected one JSON object");
  check_file("version https://git-lfs.github.com/spec/v1\n", "this is a Git LFS pointer");
  check_file("{\"a\":" + repeated("[", 100'000) + repeated("]", 100'000) + '}',
             "expected at most 64 levels");
  check_file("{}", "pre_tokenizer: expected one ByteLevel step");

  const auto check_model = [](const std::string& member, const std::string& reason) {
    check_refused("tokenizer.json: model." + reason, [&] { from_json("", ',' + member); });
  };
  for (const std::string id : {"-1", "2147483647", "4294967296", "1.5", "\"1\"", "null"})
    check_model(R"("vocab":{"a\n":)" + id + '}', R"(vocab."a\n": expected an id below)");
  check_model(R"("vocab":[])", "vocab: expected an object, got a list");
  check_model(R"("merges":["a b","ab"])", "merges[1]: expected two tokens");
  check_model(R"("merges":[["a",1]])", "merges[0][1]: expected a string, got 1");
  check_model(R"("merges":["a c"])", "merges[0]: the vocabulary lacks the token \"ac\"");
  check_model(R"("ignore_merges":"yes")", "ignore_merges: expected true or false");

  check_refused("added_tokens[0].content: expected a string",
                [] { from_json(R"(,"added_tokens":[{"id":1}])"); });
  check_refused("pattern: missing closing parenthesis", [] { from_json(split_by("(a")); });
  check_refused("a pattern fails on this text",
                [] { from_json(split_by("(a|aa)+$")).encode(repeated("a", 99) + 'b'); });
  check_refused("ids[0]: expected the id of a token, got 258", [] {
    from_json(R"(,"post_processor":{"type":"TemplateProcessing",)"
              R"("single":[{"SpecialToken":{"id":"s"}}],"special_tokens":{"s":{"ids":[258]}}})");
  });
}

TEST_CASE("a setting that would change the ids is refused if it is not supported") {
  check_refused("model.type: \"Unigram\" is not", [] { from_json("", R"(,"type":"Unigram")"); });
  check_refused("model.dropout: 0.1 is not", [] { from_json("", R"(,"dropout":0.1)"); });
  check_refused("model.end_of_word_suffix", [] { from_json("", R"(,"end_of_word_suffix":"_")"); });
  check_refused("model.byte_fallback",
                [] { from_json("", R"(,"vocab":{},"byte_fallback":true)"); });
  for (const std::string stage : {"normalizer", "pre_tokenizer", "post_processor"}) {
    check_refused("tokenizer.json: " + stage + ".type: \"Other\" is not supported",
                  [&] { from_json(",\"" + stage + R"(":{"type":"Other"})"); });
  }
  // PCRE2 would take each of these, but with another meaning.
  for (const std::string pattern : {R"(\\h)", R"(\\w)", "[a[b]]", "[a&&b]", "a{1,2}+", "(?m:.)"})
    check_refused("is not supported", [&] { from_json(split_by(pattern)); });
  check_refused("tokenizer_config.json: tokenizer_class: expected GPT2Tokenizer",
                [] { from_json("", "", R"({"tokenizer_class":"LlamaTokenizerFast"})"); });
  CHECK(from_json(R"(,"new":1)", R"(,"dropout":0.0)").encode("ab") == std::vector{256});
}

TEST_CASE("a text stream holds back an unfinished character, and no more") {
  const lm::Tokenizer tokenizer = bytes_and("", "");
  const std::vector<int32_t> euro = tokenizer.encode("€");
  const int32_t letter = tokenizer.encode("a").at(0);
  REQUIRE(euro.size() == 3);
  lm::TextStream stream(tokenizer);
  const auto pieces = [&](const std::vector<int32_t>& ids) {
    std::string text;
    for (const int32_t id : ids) text += stream.add(id) + '|';
    return text + stream.finish();
  };
  CHECK(pieces({euro[0], euro[1], euro[2], letter}) == "||€|a|");
  CHECK(pieces({euro[0], euro[1], letter}) == "||\uFFFDa|");
  CHECK(pieces({euro[1], euro[2]}) == "\uFFFD|\uFFFD|");
  CHECK(pieces({letter, euro[0], euro[1]}) == "a|||\uFFFD");
  CHECK(pieces({euro[0], 999, euro[1], euro[2]}) == "|||€|");
  CHECK(tokenizer.decode(std::vector{euro[0], euro[1], letter, euro[0]}) == "\uFFFDa\uFFFD");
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
