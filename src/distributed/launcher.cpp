#include "distributed/launcher.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "core/runtime/fail.hpp"

namespace blksprs::distributed {
namespace {

constexpr auto kLaunchOp = "ProcessGroup";
constexpr auto kMpiModule = "libblksprs-mpi.so";

/// By the variables of Open MPI, of MPICH and its kin, and of Slurm; or 0.
int64_t processes_started() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* value = std::getenv(name)) {
      const int64_t count = std::strtoll(value, nullptr, 10);
      // A shell that srun has started is no reason to need MPI.
      return count == 1 && *name == 'S' ? 0 : count;
    }
  }
  return 0;
}

/// It lies beside the library. A static one leaves it to the system's search.
void* open_module() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&launchers_link), &library);
  const auto beside = std::filesystem::path(library.dli_fname).replace_filename(kMpiModule);
  // Open MPI's own modules need its symbols.
  return dlopen(exists(beside) ? beside.c_str() : kMpiModule, RTLD_NOW | RTLD_GLOBAL);
}

}  // namespace

Link* launchers_link() {
  const int64_t started = processes_started();
  if (started == 0) return nullptr;
  void* const module = open_module();
  if (module == nullptr) {
    if (started == 1) return nullptr;
    fail(kLaunchOp, "{} processes need a blksprs that was built with MPI: {}", started, dlerror());
  }
  Link* link = nullptr;
  try {
    link = reinterpret_cast<Link* (*)()>(dlsym(module, kOpenLink))();
  } catch (const std::runtime_error& error) {
    fail(kLaunchOp, "MPI cannot start: {}", error.what());
  }
  if (link->size != started) {
    fail(kLaunchOp,
         "{} processes were started, but MPI sees {}; use the mpirun of the MPI that blksprs was "
         "built with, or srun --mpi=pmix",
         started, link->size);
  }
  return link;
}

}  // namespace blksprs::distributed
