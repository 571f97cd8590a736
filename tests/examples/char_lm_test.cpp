// blksprs-char-lm, run as a user runs it.
#include "support/files.hpp"
#include "support/programs.hpp"

using namespace blksprs::testing;
using namespace std::string_literals;

namespace {

struct Run : ProgramRun {
  double best_loss() const {
    const std::string last_line = output.substr(output.rfind('\n', output.size() - 2) + 1);
    REQUIRE_MESSAGE(last_line.starts_with("best validation loss: "), output);
    return std::stod(last_line.substr(last_line.find(':') + 1));
  }
  /// Without the lines that report speed.
  std::string results() const { return output.substr(output.find("sample:")); }
};

Run run(const std::string& flags) { return {run_example("blksprs-char-lm", flags)}; }

const std::string kTiny =
    " --device cpu --steps 3 --layers 1 --heads 2 --width 16 --context 16 --batch 8 ";

/// Trains a tiny model on a file of these bytes.
Run run_on(const std::string& bytes, const std::string& flags = "") {
  return run("--data " + TemporaryFolder().write("text", bytes) + kTiny + flags);
}

std::string repeated(const std::string& line) {
  std::string text;
  for (int n = 0; n < 40; ++n) text += line;
  return text;
}

}  // namespace

DEVICE_TEST("blksprs-char-lm learns a text") {
  const Run result = run_on(repeated("größer als 大きい 🙂\n"),
                            "--steps 260 --lr 0.02 --window 4 --dropout 0.05 --device "s +
                                (device.is_cpu() ? "cpu" : "cuda"));
  CHECK(result.status == 0);
  CHECK(result.best_loss() < 0.1);
  CHECK(result.says("680 characters (14 distinct), 68 held out"));
  CHECK(result.says("\n· ████████· "));
  CHECK(result.says("step 250: validation loss"));
  CHECK(result.says("tokens/s"));
  CHECK(result.says("als 大きい 🙂\ngrößer"));
  CHECK(result.output.find_first_of("\r\033") == std::string::npos);
}

DEVICE_TEST(
    "blksprs-char-lm learns with MoBA, NSA and experts, and a checkpoint keeps the choice") {
  for (const std::string method : {"moba", "nsa", "moba --experts 4"}) {
    const TemporaryFolder folder;
    const std::string where =
        " --checkpoint " + folder / "run" + " --device " + (device.is_cpu() ? "cpu" : "cuda");
    const std::string flags =
        "--steps 260 --lr 0.02 --block-size 4 --blocks 2 --attention " + method;
    const Run result = run_on(repeated("größer als 大きい 🙂\n"), flags + where);
    CHECK(result.best_loss() < 0.1);
    CHECK(run("--prompt größer" + where).says("als 大きい 🙂\ngrößer"));
  }
  CHECK(run_on(repeated("abc"), "--attention nsa --block-size 6").says("4 divides"));
}

DEVICE_TEST("blksprs-char-lm resumes after Ctrl-C, bit for bit") {
  const TemporaryFolder folder;
  const std::string where = "--data " + folder.write("text", repeated("größer als 大きい\n")) +
                            " --device " + (device.is_cpu() ? "cpu" : "cuda") + " --checkpoint ";
  const std::string steps = device.is_cpu() ? "400" : "3000";  // time for the signal to arrive
  const auto command = [&](const std::string& file) {
    return kTiny + where + (folder / file) + " --dropout 0.1 --lr 0.01 --deterministic --steps " +
           steps;
  };
  const Run whole = run(command("whole"));
  const ProgramRun stopped = run_example("blksprs-char-lm", command("parts"), "step 1/");
  CHECK(stopped.status == 130);
  CHECK(stopped.says("the same command resumes"));
  const Run resumed = run(where + (folder / "parts"));
  CHECK(resumed.says("resuming after step"));
  CHECK(resumed.says("step " + steps + ": validation"));
  CHECK(resumed.results() == whole.results());
  CHECK(contents_of(folder / "parts") == contents_of(folder / "whole"));

  const Run sampled = run("--checkpoint " + (folder / "parts") + " --prompt 'als 大'");
  CHECK(sampled.output.starts_with("als 大きい\ngrößer"));
}

TEST_CASE("blksprs-char-lm refuses a checkpoint that does not fit, and leaves it alone") {
  const TemporaryFolder folder;
  const std::string text = repeated("some text\n");
  const std::string flag = "--checkpoint " + (folder / "file");
  check_refusal(run(flag + " --prompt some"), "No such file");
  REQUIRE(run_on(text, flag).status == 0);
  const std::string before = contents_of(folder / "file");
  check_refusal(run_on(text, flag + " --heads 4"), "--heads differs");
  check_refusal(run_on(repeated("other words\n"), flag), "another text");
  check_refusal(run(flag + " --prompt ß"), "had no \"ß\" (U+00DF)");
  check_refusal(run(flag + " --prompt '\t'"), "had no U+0009");
  check_refusal(run(flag + " --prompt ''"), "empty");
  CHECK(run(flag + " --prompt 'text\r\nsome'").output.starts_with("text\nsome"));
  check_refusal(run("--prompt some"), "needs a --checkpoint");
  CHECK(contents_of(folder / "file") == before);
  blksprs::save(folder / "file", {});
  check_refusal(run_on(text, flag), "did not write it");
  CHECK(run_on(text, flag + "/no/folder").says("cannot write"));
}

TEST_CASE("blksprs-char-lm gives the same for a BOM and CRLF, and not for another seed") {
  const std::string plain = run_on(repeated("naïve text\n")).results();
  CHECK(run_on("\xEF\xBB\xBF" + repeated("naïve text\r\n")).results() == plain);
  CHECK(run_on(repeated("naïve text\n"), "--seed 2").results() != plain);
}

TEST_CASE("blksprs-char-lm refuses bad files in one line") {
  check_refusal(run("--data /no/such/file"), "No such file");
  check_refusal(run("--data /"), "directory");
  check_refusal(run_on(""), "empty");
  check_refusal(run_on("\xEF\xBB\xBF"), "empty");
  check_refusal(run_on("to be or not"), "too short");
  check_refusal(run_on("\xFF\xFE" + repeated("a\0b\0"s)), "UTF-16");
  check_refusal(run_on(repeated("\0a\0b"s)), "zero bytes");
  check_refusal(run_on(repeated("caf\xE9 au lait")), "Latin-1");
  check_refusal(run_on(repeated("text") + "\xE2\x82"), "not UTF-8");
  check_refusal(run_on(repeated("text\xED\xA0\x80")), "not UTF-8");
}

TEST_CASE("blksprs-char-lm refuses bad flags in one line") {
  check_refusal(run(""), "--data");
  for (const std::string flag :
       {"--steps 0", "--steps many", "--window -1", "--device tpu", "--heads 3", "--dropout 1",
        "--dropout nan", "--lr 0", "--colour"}) {
    check_refusal(run_on(repeated("some text\n"), flag), flag.substr(0, flag.find(' ')));
  }
  CHECK(run_on(repeated("some text\n"), "--batch 1000000000 --context 256")
            .says("out of host memory"));
  CHECK(run("--help").says("--window"));
}
