#pragma once

#include <doctest/doctest.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <string>

namespace blksprs::testing {

struct ProgramRun {
  int status;
  std::string output;

  bool says(const std::string& text) const { return output.find(text) != std::string::npos; }
};

inline std::filesystem::path this_program() {
  return std::filesystem::read_symlink("/proc/self/exe");
}

/// A program in the build's examples folder, quoted for a shell.
inline std::string example_named(const std::string& name) {
  return "'" + (this_program().parent_path() / "../examples" / name).string() + "'";
}

/// Once the program has printed `cue`, it gets a Ctrl-C.
inline ProgramRun run_program(const std::string& line, const std::string& cue = "") {
  const std::string command = "echo $$; exec " + line + " 2>&1";
  FILE* pipe = popen(command.c_str(), "r");
  REQUIRE(pipe != nullptr);
  std::string process;
  for (int byte = 0; (byte = std::fgetc(pipe)) > '\n';) process += static_cast<char>(byte);
  std::string output;
  for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) {
    output += static_cast<char>(byte);
    if (!cue.empty() && output.ends_with(cue)) kill(std::stoi(process), SIGINT);
  }
  const int status = pclose(pipe);
  REQUIRE_MESSAGE(WIFEXITED(status), output);
  return {WEXITSTATUS(status), output};
}

inline ProgramRun run_example(const std::string& name, const std::string& flags,
                              const std::string& cue = "") {
  return run_program(example_named(name) + " " + flags, cue);
}

inline void check_refusal(const ProgramRun& result, const std::string& reason) {
  INFO(result.output);
  CHECK(result.status != 0);
  CHECK(result.says(reason));
  CHECK(std::count(result.output.begin(), result.output.end(), '\n') == 1);
}

}  // namespace blksprs::testing
