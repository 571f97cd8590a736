// The steps that make and read layouts and patterns.
#include <nanobind/stl/filesystem.h>

#include <sstream>

#include "bindings.hpp"
#include "blksprs/io.hpp"
#include "core/layout/layout_impl.hpp"
#include "core/pattern/pattern_node.hpp"

namespace blksprs::python {
namespace {

using nb::overload_cast;

/// Equal ids mean equal values.
template <class Value, class Id>
nb::class_<Value> bind_value(nb::module_& module, const char* name, Id id) {
  return nb::class_<Value>(module, name)
      .def_prop_ro("id", id)
      .def_prop_ro("shape", [](const Value& x) { return x.shape(); })
      .def(
          "save_svg", [](const Value& x, const std::filesystem::path& path) { save_svg(path, x); },
          Unlocked())
      .def(
          "text", [](const Value& x) { return (std::ostringstream() << x).str(); }, Unlocked());
}

void bind_layout_steps(Steps& steps) {
  steps.add("layout_full", &Layout::full);
  steps.add("layout_from_grid",
            overload_cast<const Tensor&, int, const Shape&>(&Layout::from_grid));
  steps.add("layout_from_blocks", [](const Shape& shape, int block_size, const Tensor& places) {
    const std::vector<int64_t> numbers = places.to_vector<int64_t>();
    std::vector<Block> blocks;
    for (size_t n = 0; n + 2 < numbers.size(); n += 3)
      blocks.emplace_back(numbers[n], numbers[n + 1], numbers[n + 2]);
    return Layout::from_blocks(shape, block_size, blocks);
  });
  steps.add("layout_top_k",
            overload_cast<const Tensor&, int64_t, int, const Shape&>(&Layout::top_k));
  steps.add("layout_random", &Layout::random);
  steps.add("layout_nonzero", overload_cast<const Tensor&, int>(&Layout::nonzero));
  steps.add("layout_nonzero", overload_cast<const BlksprsTensor&, int>(&Layout::nonzero));
  steps.add("layout_adaption", &Layout::adaption);
  steps.add("layout_product", &Layout::product);
  steps.add("layout_product_fast", &Layout::product_fast);
  steps.add("layout_product_outer", &Layout::product_outer);
  steps.add("layout_distribution", &Layout::distribution);
  steps.add("layout_distribution_mdi", &Layout::distribution_mdi);
  steps.add("layout_causal", &Layout::causal);
  steps.add("layout_window", &Layout::window);
  steps.add("layout_transposed", &Layout::transposed);
  steps.add("layout_reshape", &Layout::reshape);
  steps.add("layout_and", [](const Layout& a, const Layout& b) { return a & b; });
  steps.add("layout_or", [](const Layout& a, const Layout& b) { return a | b; });

  steps.add("layout_equals", [](const Layout& a, const Layout& b) { return a == b; });
  steps.add("layout_block_count", &Layout::block_count);
  steps.add("layout_density", &Layout::density);
  steps.add("layout_is_row_striped", &Layout::is_row_striped);
  steps.add("layout_coordinates", &Layout::coordinates);
  steps.add("layout_grid", &Layout::grid);
}

void bind_pattern_steps(Steps& steps) {
  steps.add("pattern_of", [](const Layout& layout) { return Pattern(layout); });
  steps.add("pattern_full", &Pattern::full);
  steps.add("pattern_causal", overload_cast<int64_t, int64_t>(&Pattern::causal));
  steps.add("pattern_window", &Pattern::window);
  steps.add("pattern_band", &Pattern::band);
  steps.add("pattern_dilated_window", &Pattern::dilated_window);
  steps.add("pattern_dilated_band", &Pattern::dilated_band);
  steps.add("pattern_prefix", overload_cast<int64_t, int64_t>(&Pattern::prefix));
  steps.add("pattern_prefix", overload_cast<int64_t, const Tensor&>(&Pattern::prefix));
  steps.add("pattern_random_blocks", &Pattern::random_blocks);
  steps.add("pattern_global", &Pattern::global);
  steps.add("pattern_segments", &Pattern::segments);
  steps.add("pattern_documents", &Pattern::documents);
  steps.add("pattern_padded", overload_cast<const Tensor&, int64_t>(&Pattern::padded));
  steps.add("pattern_padded",
            overload_cast<const Tensor&, const Tensor&, int64_t, int64_t>(&Pattern::padded));
  steps.add("pattern_from_mask", &Pattern::from_mask);
  steps.add("pattern_from_function", [](const Shape& shape, const PairFunction& sees) {
    return Pattern::from_function(shape, of_pair(sees));
  });
  steps.add("pattern_selected", &Pattern::selected);
  steps.add("neighborhood_options",
            [](const Shape& stride, const Shape& dilation, const Shape& box) {
              return NeighborhoodOptions{stride, dilation, box};
            });
  steps.add("pattern_neighborhood", &Pattern::neighborhood);
  steps.add("pattern_last_queries", &Pattern::last_queries);
  steps.add("pattern_and", [](const Pattern& a, const Pattern& b) { return a & b; });
  steps.add("pattern_or", [](const Pattern& a, const Pattern& b) { return a | b; });
  steps.add("pattern_not", [](const Pattern& pattern) { return ~pattern; });

  steps.add("pattern_layout", &Pattern::layout);
  steps.add("pattern_mask", &Pattern::mask);
}

}  // namespace

void bind_patterns(nb::module_& module, Steps& steps) {
  bind_value<Layout>(module, "Layout", [](const Layout& x) {
    return impl_of(x).id;
  }).def_prop_ro("block_size", &Layout::block_size);
  bind_value<Pattern>(module, "Pattern", [](const Pattern& x) {
    return node_of(x).id;
  }).def(nb::init_implicit<Layout>());
  const nb::class_<NeighborhoodOptions> options(module, "NeighborhoodOptions");
  bind_layout_steps(steps);
  bind_pattern_steps(steps);
}

}  // namespace blksprs::python
