#pragma once

#include "distributed/mpi/link.hpp"

namespace blksprs::distributed {

/// Null unless mpirun or srun has started this process.
Link* launchers_link();

}  // namespace blksprs::distributed
