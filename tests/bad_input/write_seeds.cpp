// write-seeds FOLDER: writes each fuzzer's first inputs into its own folder there.
#include <filesystem>
#include <fstream>
#include <iostream>

#include "fuzz_targets.hpp"

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: write-seeds FOLDER");
  for (const auto& [target, seeds] : {std::pair("archive", fuzzing::archive_seeds()),
                                      {"tokenizer", fuzzing::tokenizer_seeds()}}) {
    const auto folder = std::filesystem::path(argv[1]) / target;
    create_directories(folder);
    for (size_t n = 0; n < seeds.size(); ++n) {
      std::ofstream file(folder / ("seed-" + std::to_string(n)), std::ios::binary);
      if (!(file << seeds[n] << std::flush))
        throw std::runtime_error("cannot write in " + folder.string());
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
