#pragma once

#include <string_view>

#pragma GCC visibility push(default)

namespace blksprs {

/// That of the library which the program has loaded, as "major.minor.patch".
std::string_view version();

}  // namespace blksprs

#pragma GCC visibility pop
