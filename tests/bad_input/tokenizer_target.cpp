#include <array>
#include <cstdio>

#include "../../examples/lm/tokenizer/tokenizer.hpp"
#include "../../examples/text.hpp"
#include "fuzz_targets.hpp"

namespace fuzzing {

std::string byte_tokens() {
  std::string json;
  int id = 0;
  for (const auto& [first, last] : {std::pair(0x21, 0x7E), {0xA1, 0xAC}, {0xAE, 0x143}}) {
    for (int point = first; point <= last; ++point, ++id) {
      std::array<char, 32> member{};
      std::snprintf(member.data(), member.size(), R"(%c"\u%04x":%d)", id == 0 ? '{' : ',', point,
                    id);
      json += member.data();
    }
  }
  return json;
}

bool encode_and_decode(std::string_view input) try {
  static const std::string kByteTokens = byte_tokens();
  std::string first = take_until('\f', input);
  const std::string second = take_until('\f', input);
  lm::Tokenizer::Files files;
  if (second.starts_with('{')) {
    if (const size_t at = first.find('@'); at != std::string::npos)
      first.replace(at, 1, kByteTokens);
    files = {{"tokenizer.json", first}, {"tokenizer_config.json", second}};
  } else {
    if (first.starts_with(',')) first.insert(0, kByteTokens);
    files = {{"vocab.json", first}, {"merges.txt", second}};
  }
  for (auto& [name, bytes] : files) bytes = examples::plain_text(name, bytes);
  const std::string text = examples::plain_text("the text", input);
  const auto tokenizer = lm::Tokenizer::from_files(files);

  std::vector<int32_t> ids = tokenizer.encode(text);
  require(std::ranges::all_of(ids, [&](int32_t id) { return id >= 0 && id < tokenizer.size(); }),
          "each id is below the size");
  // A tokenizer.json may change the text, or drop parts of it.
  require(files.contains("tokenizer.json") || tokenizer.decode(ids) == text, "a text comes back");
  std::ranges::reverse(ids);
  require(utf8::is_valid(tokenizer.decode(ids)), "any tokens decode to UTF-8");
  return true;
} catch (const std::runtime_error& error) {
  const std::string message = error.what();
  require(message.find('\n') == std::string::npos && utf8::is_valid(message),
          "a refusal is one line of UTF-8");
  return false;
}

std::vector<std::string> tokenizer_seeds() {
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): a seed has several parts
  return {
      ",\"ab\":256,\"Ġab\":257,\"<|endoftext|>\":258}\f#version: 0.2\na b\nĠ ab\n\f"
      "they'll ab  ab<|endoftext|>12 \n\n x",
      ",\"aa\":256,\"aaaa\":257,\"Ã¶\":258}\fa a\r\naa aa\r\nÃ ¶\r\n\f"
      "\uFEFFaaaaaaa größer 東京 ٣ 🙂\u00A0e\u0301\r\n",
      byte_tokens() + "}\f#version: 0.2\fa",
      R"json({"model":{"type":"BPE","ignore_merges":true,"vocab":@,"ab":256},"merges":[["a","b"]]},
        "added_tokens":[{"id":257,"content":"<s>","special":true,"lstrip":true,"rstrip":true},
                        {"id":258,"content":"é","normalized":true,"single_word":true}],
        "normalizer":{"type":"Sequence","normalizers":[{"type":"NFC"}]},
        "pre_tokenizer":{"type":"Sequence","pretokenizers":[
          {"type":"Split","pattern":{"Regex":"(?i:'s)|[^\\s\\p{L}]{1,3}|\\s+(?!\\S)"},
           "behavior":"MergedWithNext","invert":false},
          {"type":"Digits","individual_digits":true},{"type":"ByteLevel","use_regex":false}]},
        "post_processor":{"type":"TemplateProcessing","special_tokens":{"<s>":{"ids":[257]}},
          "single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{"id":"A"}}]}})json"
      "\f{\"eos_token\":\"</s>\"}\fab's <s> e\u0301 1234  東京</s>",
      R"({"model":{"vocab":{"a":0,"b":1,"ab":2},"merges":["a b"]}})"
      "\f"
      R"({"tokenizer_class":"Qwen2Tokenizer","add_prefix_space":true,"split_special_tokens":false,
          "added_tokens_decoder":{"3":{"content":"<x>"}},"extra_special_tokens":["<y>"]})"
      "\fabc<x>ab<y>"};
  // NOLINTEND(bugprone-suspicious-missing-comma)
}

}  // namespace fuzzing
