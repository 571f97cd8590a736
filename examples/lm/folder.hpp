// A model in the files of Hugging Face.
#pragma once

#include "model.hpp"
#include "tokenizer/tokenizer.hpp"

namespace lm {

/// It takes hardly more memory than the weights in that type.
std::unique_ptr<Model> load_model(const std::filesystem::path& folder, Device device, DType dtype);

/// Writes the model into the folder `out`, with the settings and the tokenizer of `original`.
void save_model(const Model& model, const std::filesystem::path& original,
                const std::filesystem::path& out);

/// Throws if the model lacks one of the text's tokens.
std::vector<int32_t> ids_for(const Model& model, const Tokenizer& tokenizer, std::string_view text);

}  // namespace lm
