#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <iostream>

#include "blksprs/runtime.hpp"
#include "support/listener.hpp"

namespace {

struct {
  int passed = 0;
  int failed = 0;
  int skipped = 0;
} totals;

/// Seeds each test, so that it runs alone as it does in the suite, and keeps the totals.
struct Listener : blksprs::testing::QuietListener {
  using QuietListener::QuietListener;

  void test_case_start(const doctest::TestCaseData& /*test*/) override { blksprs::manual_seed(1); }
  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    ++(stats.failure_flags == 0 ? totals.passed : totals.failed);
  }
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override { ++totals.skipped; }
};

}  // namespace

int main(int argc, char** argv) {
  blksprs::set_nan_fill(true);
  doctest::registerReporter<Listener>("totals", 1, false);
  doctest::Context context(argc, argv);
  const int status = context.run();
  if (context.shouldExit()) return status;
  std::cout << totals.passed << " passed, " << totals.failed << " failed, " << totals.skipped
            << " skipped\n";
  return status;
}
