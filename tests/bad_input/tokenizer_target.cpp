#include <array>
#include <cstdio>
#include <optional>

#include "../../examples/gpt2/tokenizer.hpp"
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

bool encode_and_decode(std::string_view input) {
  static const std::string kByteTokens = byte_tokens();
  std::string vocab_json = take_until('\f', input);
  const std::string merges_txt = take_until('\f', input);
  if (vocab_json.starts_with(',')) vocab_json.insert(0, kByteTokens);
  std::optional<gpt2::Tokenizer> tokenizer;
  std::string text;
  try {
    text = examples::plain_text("the text", input);
    tokenizer.emplace(examples::plain_text("vocab.json", vocab_json),
                      examples::plain_text("merges.txt", merges_txt));
  } catch (const std::runtime_error& error) {
    const std::string message = error.what();
    require(message.find('\n') == std::string::npos && utf8::replace_invalid(message) == message,
            "a refusal is one line of UTF-8");
    return false;
  }
  std::vector<int32_t> ids = tokenizer->encode(text);
  require(tokenizer->decode(ids) == text, "a text comes back");
  std::ranges::reverse(ids);
  examples::require_valid("any tokens, decoded", tokenizer->decode(ids));
  return true;
}

std::vector<std::string> tokenizer_seeds() {
  return {
      ",\"ab\":256,\"Ġab\":257,\"<|endoftext|>\":258}\f#version: 0.2\na b\nĠ ab\n\f"
      "they'll ab  ab<|endoftext|>12 \n\n x",
      ",\"aa\":256,\"aaaa\":257,\"Ã¶\":258}\fa a\r\naa aa\r\nÃ ¶\r\n\f"
      "\uFEFFaaaaaaa größer 東京 ٣ 🙂\u00A0e\u0301\r\n",
      byte_tokens() + "}\f#version: 0.2\fa"};
}

}  // namespace fuzzing
