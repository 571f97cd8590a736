#include "bindings.hpp"
#include "blksprs/error.hpp"
#include "blksprs/version.hpp"

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace blksprs::python;
  nb::set_leak_warnings(false);  // PyTorch's registry keeps our ops, and so our types, to the end
  const nb::exception<blksprs::Error> error(
      module, "Error",
      nb::make_tuple(nb::handle(PyExc_ValueError), nb::handle(PyExc_RuntimeError)));
  error.attr("__module__") = "blksprs_torch";
  error.attr("__doc__") =
      "A failure that the caller caused. It names the op and what was expected.";
  module.attr("version") = std::string(blksprs::version());

  Steps steps(module.def_submodule("steps"));
  bind_calls(module);
  bind_expressions(module, steps);
  bind_patterns(module, steps);
  bind_sparse(module, steps);
  bind_attention(module, steps);
}
