// The .cuh files, which embed.py puts into the library.
#pragma once

#include <span>

namespace blksprs::cuda {

struct EmbeddedFile {
  /// As it is included.
  const char* name;
  const char* text;
  /// SHA-256 of this file and of all that it includes.
  const char* digest;
};

std::span<const EmbeddedFile> embedded_files();

}  // namespace blksprs::cuda
