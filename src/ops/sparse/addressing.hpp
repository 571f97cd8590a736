// From index tensors to the kernels' Addressing, with every check on the way.
#pragma once

#include "blksprs/blksprs_tensor.hpp"
#include "core/kernels/sparse/indexing.hpp"

namespace blksprs {

/// `index` replaces the coordinate along `dim`.
Addressing address_along(std::string_view op, const BlksprsTensor& index, int dim,
                         const Layout& to);
/// The three replace all coordinates.
Addressing address_all(std::string_view op, const BlksprsTensor& batch, const BlksprsTensor& row,
                       const BlksprsTensor& col, const Layout& to);

}  // namespace blksprs
