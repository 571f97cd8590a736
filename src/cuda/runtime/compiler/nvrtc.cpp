#include "cuda/runtime/compiler/nvrtc.hpp"

#include <dlfcn.h>
#include <nvrtc.h>
#include <algorithm>
#include <filesystem>
#include <memory>
#include <mutex>

#include "core/runtime/fail.hpp"
#include "cuda/runtime/compiler/architecture.cuh"
#include "cuda/runtime/compiler/sources.hpp"

namespace blksprs::cuda {
namespace {

constexpr std::string_view kCompilerOp = "kernel compiler";

void check_nvrtc(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) fail(kCompilerOp, "{}", nvrtcGetErrorString(status));
}

/// 12090 for 12.9.
int version() {
  int major = 0;
  int minor = 0;
  check_nvrtc(nvrtcVersion(&major, &minor));
  return 1000 * major + 10 * minor;
}

std::filesystem::path library_path() {
  Dl_info library{};
  return dladdr(reinterpret_cast<void*>(&nvrtcVersion), &library) != 0 ? library.dli_fname : "";
}

/// NVRTC opens a second library, which lies beside it, by name alone. Unless that is open already,
/// it fails wherever CUDA's folder is not on the system's search path.
void open_builtins() {
  const std::string name =
      formatted("libnvrtc-builtins.so.{}.{}", version() / 1000, version() % 1000 / 10);
  dlopen(library_path().replace_filename(name).c_str(), RTLD_LAZY);
}

std::vector<std::string> options_for(const Target& target) {
  std::vector<std::string> options{"--std=c++20", "--device-as-default-execution-space",
                                   "--gpu-architecture=" + target.architecture,
                                   formatted("-DBLKSPRS_CAPABILITY={}", target.capability)};
  // Without declarations for textures and for launches from the GPU, it starts sooner.
  if (version() >= 12040) options.emplace_back("--minimal");
  // Its own cache would hold everything a second time, and could not be turned off with ours.
  if (version() >= 12090) options.emplace_back("--no-cache");
  return options;
}

struct DestroyProgram {
  void operator()(nvrtcProgram program) const { nvrtcDestroyProgram(&program); }
};
using OwnedProgram = std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, DestroyProgram>;

OwnedProgram create(const Program& program) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedFile& file : embedded_files()) {
    names.push_back(file.name);
    texts.push_back(file.text);
  }
  nvrtcProgram handle = nullptr;
  check_nvrtc(nvrtcCreateProgram(&handle, program.source.c_str(), "variant.cu",
                                 static_cast<int>(names.size()), texts.data(), names.data()));
  return OwnedProgram(handle);
}

std::string output_of(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                      nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  check_nvrtc(get_size(program, &size));
  std::string output(size, '\0');
  check_nvrtc(get(program, output.data()));
  return output;
}

}  // namespace

std::vector<int> known_capabilities() {
  int count = 0;
  check_nvrtc(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check_nvrtc(nvrtcGetSupportedArchs(known.data()));
  std::erase_if(known, [](int capability) { return capability < 80; });
  return known;
}

Target::Target(int gpu_capability) : capability(gpu_capability) {
  for (const int known : known_capabilities()) {
    if (known <= capability) compiled_capability = known;
  }
  architecture = compiled_capability == capability
                     ? formatted("sm_{}{}", capability, capability == kHopper ? "a" : "")
                     : formatted("compute_{}", compiled_capability);
}

Compiled compile(const Program& program, const Target& target) {
  static std::once_flag opened;
  std::call_once(opened, open_builtins);
  const OwnedProgram owned = create(program);
  nvrtcProgram handle = owned.get();
  for (const std::string& expression : program.expressions)
    check_nvrtc(nvrtcAddNameExpression(handle, expression.c_str()));
  const std::vector<std::string> options = options_for(target);
  std::vector<const char*> words(options.size());
  std::ranges::transform(options, words.begin(), &std::string::c_str);
  const nvrtcResult status =
      nvrtcCompileProgram(handle, static_cast<int>(words.size()), words.data());

  Compiled compiled;
  compiled.log = output_of(handle, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
  compiled.log.pop_back();  // the closing zero
  if (status != NVRTC_SUCCESS ||
      compiled.log.find("instructions are serialized") != std::string::npos)
    fail(kCompilerOp, "cannot compile {} for {}:\n{}", program.name, target.architecture,
         compiled.log);
  compiled.image = target.architecture.starts_with("sm_")
                       ? output_of(handle, nvrtcGetCUBINSize, nvrtcGetCUBIN)
                       : output_of(handle, nvrtcGetPTXSize, nvrtcGetPTX);
  for (const std::string& expression : program.expressions) {
    const char* symbol = nullptr;
    check_nvrtc(nvrtcGetLoweredName(handle, expression.c_str(), &symbol));
    compiled.symbols.emplace_back(symbol);
  }
  return compiled;
}

std::string compiler_identity(const Target& target) {
  // NVRTC does not tell its patch releases apart, but the size of its library does.
  std::error_code unknown;
  static const uintmax_t library_bytes = file_size(library_path(), unknown);
  std::string identity = formatted("NVRTC {} of {} bytes", version(), library_bytes);
  for (const std::string& option : options_for(target)) identity += " " + option;
  return identity;
}

}  // namespace blksprs::cuda
