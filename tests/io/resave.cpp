// Loads a file and saves it again, with each sparse tensor's dense form beside it, for interop.py.
#include <iostream>

#include "blksprs/blksprs.hpp"

int main(int argc, char** argv) try {
  if (argc != 3) throw blksprs::Error("usage: resave FROM TO");
  blksprs::Archive archive = blksprs::load(argv[1]);
  for (const auto& [name, x] : archive.sparse) archive.tensors[name + ".dense"] = to_dense(x);
  save(argv[2], archive);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
