#include "checkpoint.hpp"

namespace char_lm {
namespace {

// In the file's metadata.
constexpr auto kFlagsKey = "flags";
constexpr auto kAlphabetKey = "alphabet";

}  // namespace

std::optional<Checkpoint> read_checkpoint(const Settings& settings) {
  if (!settings.prompt && !std::filesystem::exists(settings.checkpoint)) return std::nullopt;
  const Archive archive = load(settings.checkpoint);
  if (!archive.metadata.contains(kFlagsKey) || !archive.metadata.contains(kAlphabetKey))
    throw std::runtime_error(settings.checkpoint + ": this program did not write it");
  return Checkpoint{archive.metadata.at(kFlagsKey), archive.metadata.at(kAlphabetKey), archive};
}

void write_checkpoint(const Settings& settings, const Alphabet& alphabet, const Trainer& trainer) {
  Archive archive{
      .metadata = {{kFlagsKey, settings.lasting_flags()}, {kAlphabetKey, alphabet.joined()}}};
  trainer.save_to(archive);
  save(settings.checkpoint, archive);
}

/// The weights would fit other heads, and mean something else.
void check_same_model(const GptShape& model, const Checkpoint& checkpoint) {
  for (const auto& [flag, value] : {std::pair<std::string, int64_t>("--layers", model.layers),
                                    {"--heads", model.heads},
                                    {"--width", model.width},
                                    {"--context", model.context}}) {
    if (checkpoint.flags.find(flag + '=' + std::to_string(value) + ' ') == std::string::npos)
      throw std::runtime_error(flag + " differs from the checkpoint's: " + checkpoint.flags);
  }
}

}  // namespace char_lm
