#pragma once

#include <doctest/doctest.h>
#include <sys/wait.h>

#include <cstdio>
#include <filesystem>
#include <string>

namespace blksprs::testing {

struct ProgramRun {
  int status;
  std::string output;

  bool says(const std::string& text) const { return output.find(text) != std::string::npos; }
};

/// Runs a program from the build's examples folder.
inline ProgramRun run_example(const std::string& name, const std::string& flags) {
  const auto program =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../examples" / name;
  const std::string command = "'" + program.string() + "' " + flags + " 2>&1";
  FILE* pipe = popen(command.c_str(), "r");
  REQUIRE(pipe != nullptr);
  std::string output;
  for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) output += static_cast<char>(byte);
  const int status = pclose(pipe);
  REQUIRE_MESSAGE(WIFEXITED(status), output);
  return {WEXITSTATUS(status), output};
}

}  // namespace blksprs::testing
