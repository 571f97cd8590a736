// A sparse op of your own, and gradcheck catching a mistake in its gradient.
#include "support.hpp"

using namespace blksprs;

namespace {

/// Divides each row by its length: y = x / ‖x‖, so dx = (dy - y (dy · y)) / ‖x‖.
BlksprsTensor normalize_rows(const BlksprsTensor& x, bool forget_projection) {
  check_floating("normalize_rows", "x", x);
  const BlksprsTensor plain = x.detach();
  const Tensor length = sqrt(row_wise_sum(plain * plain));
  const BlksprsTensor y = plain / length;
  return attach_gradient(y, {x}, [=, saved = Saved(y)](const BlksprsTensor& dy) {
    const BlksprsTensor along_y = saved.get() * row_wise_sum(dy * saved.get());
    return std::vector{(forget_projection ? dy : dy - along_y) / length};
  });
}

}  // namespace

int main(int argc, char** argv) {
  const Layout layout = Layout::from_blocks({6, 10}, 4, {{0, 0}, {0, 2}, {1, 1}});
  const BlksprsTensor x = BlksprsTensor::randn(layout, chosen_device(argc, argv));
  const CheckReport wrong =
      gradcheck([](const BlksprsTensor& a) { return normalize_rows(a, true); }, x);
  const CheckReport right =
      gradcheck([](const BlksprsTensor& a) { return normalize_rows(a, false); }, x);
  std::cout << "with the mistake: " << wrong << "\nwithout it: " << right << '\n';
  return !wrong.ok && right.ok ? 0 : 1;
}
