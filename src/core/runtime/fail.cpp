// Compiling fmt here, and only here, spares users a library to link and other files its build time.
#ifndef FMT_HEADER_ONLY
#define FMT_HEADER_ONLY
#endif
#include "core/runtime/fail.hpp"

#include <fmt/format.h>

namespace blksprs {

std::string formatted_from(fmt::string_view text, fmt::format_args args) {
  return fmt::vformat(text, args);
}

}  // namespace blksprs
