// lm-logits FOLDER FILE: replaces the file's "ids", [batch, length], with the model's "logits" in
// f32.
#include <iostream>

#include "../../examples/lm/folder.hpp"

using namespace blksprs;

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: lm-logits FOLDER FILE");
  const NoGrad no_grad;
  const auto model = lm::load_model(argv[1], Device::best(), DType::f32);
  const Tensor ids = load(argv[2], Device::best()).tensors.at("ids");
  save(argv[2], {{{"logits", model->logits(model->states(ids))}}});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
