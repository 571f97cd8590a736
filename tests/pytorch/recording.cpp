#include "recording.hpp"

#include <cstdlib>
#include <sstream>

#include "blksprs/io.hpp"

namespace blksprs::testing::pytorch {
namespace {

using Words = std::vector<std::string>;

Words split(const std::string& text, char separator) {
  Words words;
  std::istringstream stream(text);
  for (std::string word; std::getline(stream, word, separator);) words.push_back(word);
  return words;
}

std::vector<Tensor> unpacked_tensors(const Archive& archive) {
  std::vector<Tensor> tensors;
  std::map<std::string, int64_t> taken;
  for (const std::string& entry : split(archive.metadata.at("tensors"), ';')) {
    const Words words = split(entry, ' ');
    Shape shape;
    for (size_t n = 1; n < words.size(); ++n) shape.push_back(std::stoll(words[n]));
    const int64_t end = taken[words[0]] += shape.numel();
    tensors.push_back(
        archive.tensors.at(words[0]).slice(0, end - shape.numel(), end).reshape(shape));
  }
  return tensors;
}

Operand operand_of(const std::string& word, const std::vector<Tensor>& tensors) {
  if (word == "-") return Tensor();
  if (word[0] == '@') return tensors.at(std::stoul(word.substr(1)));
  if (word.find_first_not_of("-0123456789") == std::string::npos) return std::stoll(word);
  return std::strtod(word.c_str(), nullptr);
}

Case case_of(const Words& words, const std::vector<Tensor>& tensors) {
  static const std::map<std::string, Match> matches{{"bits", Match::bits},
                                                    {"equal", Match::equal},
                                                    {"each", Match::each},
                                                    {"norm", Match::norm},
                                                    {"error", Match::error}};
  Case found{words.at(0), matches.at(words.at(1)), matches.at(words.at(2)), std::stoi(words.at(3)),
             operand_of(words.at(4), tensors).tensor()};
  size_t n = 5;
  for (; words.at(n) != ">"; ++n)
    found.arguments.push_back({operand_of(words[n], tensors), words[n].ends_with('\'')});
  while (words.at(++n) != ">") found.results.push_back(operand_of(words[n], tensors).tensor());
  while (++n < words.size()) found.gradients.push_back(operand_of(words[n], tensors).tensor());
  return found;
}

Recording read_recording() {
  const std::string prefix = "cases.";
  const Archive archive = load(BLKSPRS_SOURCE_ROOT "/tests/data/pytorch.safetensors");
  const std::vector<Tensor> tensors = unpacked_tensors(archive);
  Recording found{archive.metadata.at("pytorch"), std::stoul(archive.metadata.at("count"))};
  for (const auto& [key, text] : archive.metadata) {
    if (!key.starts_with(prefix)) continue;
    for (const std::string& entry : split(text, ';'))
      found.families[key.substr(prefix.size())].push_back(case_of(split(entry, ' '), tensors));
  }
  return found;
}

}  // namespace

const Recording& recording() {
  static const Recording only = read_recording();
  return only;
}

}  // namespace blksprs::testing::pytorch
