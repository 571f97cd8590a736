#pragma once

#include <string_view>

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup runtime
/// @{

/// The version of the library that the program has loaded, as "major.minor.patch".
std::string_view version();

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
