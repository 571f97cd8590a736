#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <climits>
#include <filesystem>
#include <iostream>
#include <span>

#include "blksprs/runtime.hpp"
#include "support/listener.hpp"

namespace {

struct {
  int passed = 0;
  int failed = 0;
  int skipped = 0;
} totals;

unsigned matching_tests = 0;
/// A shard's log names each test with its time, so that a slow or a stuck one can be found.
bool logs_tests = false;

/// Seeds each test, so that it runs alone as it does in the suite, and keeps the totals.
struct Listener : blksprs::testing::QuietListener {
  using QuietListener::QuietListener;

  void test_case_start(const doctest::TestCaseData& test) override {
    blksprs::manual_seed(1);
    if (logs_tests) std::cout << "@ " << test.m_name << std::endl;
  }
  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    ++(stats.failure_flags == 0 ? totals.passed : totals.failed);
    if (logs_tests) std::cout << "@ " << stats.seconds << " s" << std::endl;
  }
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override { ++totals.skipped; }
  void test_run_end(const doctest::TestRunStats& stats) override {
    matching_tests = stats.numTestCasesPassingFilters;
  }
};

/// Goes through the tests of one filter after the other, and runs each that no other process has
/// claimed in the folder.
int run_unclaimed(const std::filesystem::path& claims, std::span<char*> filters) {
  logs_tests = true;
  int status = 0;
  for (size_t group = 0; group < filters.size(); ++group) {
    const auto run = [&](unsigned number) {
      doctest::Context context;
      context.addFilter("test-case", filters[group]);
      for (const char* earlier : filters.first(group))
        context.addFilter("test-case-exclude", earlier);
      context.setOption("order-by", "rand");  // neighbours would wait for the same kernels
      context.setOption("minimal", true);
      for (const char* end : {"first", "last"}) context.setOption(end, static_cast<int>(number));
      status |= context.run();
    };
    run(INT_MAX);  // only counts them
    for (unsigned number = 1, count = matching_tests; number <= count; ++number) {
      if (!create_directory(claims / (std::to_string(group) + "-" + std::to_string(number))))
        continue;
      run(number);
      blksprs::empty_cache();
    }
  }
  return status;
}

}  // namespace

// NOLINTNEXTLINE(*-exception-escape): doctest catches what a test throws
int main(int argc, char** argv) {
  blksprs::set_nan_fill(true);
  doctest::registerReporter<Listener>("totals", 1, false);
  int status = 0;
  if (argc > 2 && std::string_view(argv[1]) == "--share") {  // as gpu-shards calls it
    status = run_unclaimed(argv[2], {argv + 3, argv + argc});
  } else {
    doctest::Context context(argc, argv);
    status = context.run();
    if (context.shouldExit()) return status;
  }
  std::cout << totals.passed << " passed, " << totals.failed << " failed, " << totals.skipped
            << " skipped\n";
  return status;
}
