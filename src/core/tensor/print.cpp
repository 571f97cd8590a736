// Text forms of the core types.
#include <array>
#include <ostream>
#include <span>

#include "blksprs/blksprs_tensor.hpp"
#include "core/pattern/shading.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/tensor_impl.hpp"

namespace blksprs {
namespace {

std::string element_text(const Tensor& scalar) {
  if (scalar.dtype() == DType::boolean) return scalar.item<bool>() ? "true" : "false";
  if (is_floating(scalar.dtype())) return formatted("{:.5g}", scalar.item<double>());
  return formatted("{}", scalar.item<int64_t>());
}

/// Reads only the elements that it prints.
void print_elements(std::ostream& out, const Tensor& x, int depth, bool abridge) {
  if (x.dim() == 0) {
    out << element_text(x);
    return;
  }
  constexpr int64_t kEdge = 3;
  const std::string separator = x.dim() == 1 ? ", " : ",\n" + std::string(depth + 1, ' ');
  const Shape shape(x.shape().begin() + 1, x.shape().end());
  const Shape strides(x.strides().begin() + 1, x.strides().end());
  out << '[';
  for (int64_t index = 0; index < x.size(0); ++index) {
    if (index > 0) out << separator;
    if (abridge && index == kEdge && x.size(0) > 2 * kEdge) {
      out << "..." << separator;
      index = x.size(0) - kEdge;
    }
    const Tensor part = strided_view(x, shape, strides, index * x.strides()[0]);
    print_elements(out, part, depth + 1, abridge);
  }
  out << ']';
}

/// Draws the first batch entry, two characters to a cell, shaded by its share of visible pairs.
/// A cell is a multiple of `grain` on each side.
void draw(std::ostream& out, const Pattern& pattern, int64_t grain) {
  constexpr std::array kShades{"· ", "░░", "▒▒", "▓▓", "██"};
  for (const std::vector<double>& row : shading_of(pattern, 32, grain).shares) {
    out << '\n';
    for (const double share : row) out << kShades[share == 0 ? 0 : 1 + static_cast<int>(3 * share)];
  }
}

}  // namespace

std::string to_string(DType dtype) { return std::string(detail::traits_of(dtype).name); }

std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : formatted("cuda:{}", device.index());
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return formatted("[{}]", text);
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }
std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }
std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << "Tensor(undefined)";
  out << formatted("Tensor({}, {}, {}{})\n", tensor.shape(), tensor.dtype(), tensor.device(),
                   tensor.requires_grad() ? ", requires_grad" : "");
  if (tensor.numel() == 0) return out << "[]";
  print_elements(out, tensor, 0, tensor.numel() > 256);
  return out;
}

std::ostream& operator<<(std::ostream& out, const Layout& layout) {
  if (!layout.defined()) return out << "Layout(undefined)";
  out << formatted("Layout({}, {} blocks of {}, density {:.3g})", layout.shape(),
                   layout.block_count(), layout.block_size(), layout.density());
  draw(out, layout, layout.block_size());
  return out;
}

std::ostream& operator<<(std::ostream& out, const Pattern& pattern) {
  if (!pattern.defined()) return out << "Pattern(undefined)";
  out << formatted("Pattern({})", pattern.shape());
  draw(out, pattern, 1);
  return out;
}

std::ostream& operator<<(std::ostream& out, const BlksprsTensor& tensor) {
  if (!tensor.defined()) return out << "BlksprsTensor(undefined)";
  return out << "BlksprsTensor on " << tensor.layout() << "\nvalues: " << tensor.values();
}

}  // namespace blksprs
