#include <sys/wait.h>
#include <unistd.h>

#include "support/support.hpp"

using namespace blksprs;

TEST_CASE("a parallel op runs on both sides of a fork") {
  set_thread_count(3);
  const Tensor x = Tensor::ones({300, 300});
  const auto is_right = [&] {
    return sum(matmul(x, x).to(DType::f64)).item<int>() == 300 * 300 * 300;
  };
  REQUIRE(is_right());
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // ends a child that hangs
    _exit(is_right() ? 0 : 1);
  }
  CHECK(is_right());
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  set_thread_count(0);
}
