// Patterns and layouts as pictures: queries go down, and keys across.
#include <algorithm>

#include "blksprs/io.hpp"
#include "core/pattern/shading.hpp"
#include "core/runtime/disk/whole_file.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"

namespace blksprs {
namespace {

constexpr auto kSvgOp = "save_svg";

/// A rectangle for each run of cells with one shade, in units of a query and a key.
std::string rectangles(const Shading& shading) {
  constexpr double kFaintest = 0.1;
  std::string text;
  for (int64_t row = 0; row < std::ssize(shading.shares); ++row) {
    const std::vector<double>& shares = shading.shares[row];
    for (auto run = shares.begin(), end = run; run != shares.end(); run = end) {
      end = std::find_if(run, shares.end(), [&](double share) { return share != *run; });
      if (*run == 0) continue;
      text += formatted(R"(<rect x="{}" y="{}" width="{}" height="{}" opacity="{:.2f}"/>)",
                        (run - shares.begin()) * shading.width, row * shading.height,
                        (end - run) * shading.width, shading.height, std::max(*run, kFaintest));
      text += '\n';
    }
  }
  return text;
}

void save_picture(const std::filesystem::path& path, const Pattern& pattern, int64_t grain) {
  constexpr int64_t kMostCells = 256;
  constexpr int64_t kPixels = 512;
  const Shape shape = pattern.shape();
  const int64_t queries = shape[shape.size() - 2];
  const int64_t keys = shape.back();
  const auto pixels = [&](int64_t length) {
    return std::max(kPixels * length / std::max({queries, keys, int64_t{1}}), kPixels / 32);
  };
  constexpr auto kPage =
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" viewBox="0 0 {} {}")"
      R"( preserveAspectRatio="none" shape-rendering="crispEdges" fill="#1f4e9c">
<title>{} queries, {} keys</title>
<rect width="100%" height="100%" fill="#f4f4f4"/>
{}</svg>
)";
  WholeFile file(kSvgOp, path);
  file.append(formatted(kPage, pixels(keys), pixels(queries), keys, queries, queries, keys,
                        rectangles(shading_of(pattern, kMostCells, grain))));
  file.commit();
}

}  // namespace

void save_svg(const std::filesystem::path& path, const Pattern& pattern) {
  check_defined(kSvgOp, "pattern", pattern);
  save_picture(path, pattern, 1);
}

void save_svg(const std::filesystem::path& path, const Layout& layout) {
  check_defined(kSvgOp, "layout", layout);
  save_picture(path, layout, layout.block_size());
}

}  // namespace blksprs
