#include <sys/stat.h>

#include <iomanip>
#include <sstream>

#include "fuzz_targets.hpp"
#include "safetensors_bytes.hpp"
#include "support/files.hpp"
#include "support/little_memory.hpp"

using namespace blksprs;
using namespace blksprs::testing;
using namespace std::string_literals;

namespace {

/// Loads in little memory a file of these bytes and then `zeros`, which take no room on the disk.
Archive load_bytes(const std::string& bytes, uintmax_t zeros = 0) {
  const TemporaryFolder folder;
  const std::string path = folder.write("file", bytes);
  std::filesystem::resize_file(path, bytes.size() + zeros);
  const LittleMemory limit;
  return load(path);
}

Archive load_header(const std::string& members, uintmax_t data_size = 0) {
  return load_bytes(file_of('{' + members + '}'), data_size);
}

/// A sparse "x" of four blocks, whose fields can be spoiled one at a time.
struct SparseFile {
  std::string format = "1";
  std::string description = R"({"shape":[4,4],"block_size":2})";
  std::string offsets = "\0\2\4"s;
  std::string columns = "\0\1\0\1"s;
  std::string index_type = "I8";
  std::string columns_shape = "4";
  std::string values_name = "x.values";
  std::string values_shape = "4,2,2";
};

/// The file also has a dense tensor that does not fit in memory, and so must not be read first.
Archive load_sparse(const SparseFile& file, size_t dense_size = 100'000'000) {
  size_t end = 0;
  const auto next = [&](size_t size) {
    end += size;
    return std::to_string(end - size) + ',' + std::to_string(end);
  };
  std::ostringstream header;
  header << R"({"__metadata__":{"blksprs.format":)" << std::quoted(file.format)
         << R"(,"blksprs.sparse.x":)" << std::quoted(file.description) << "},"
         << entry("x.row_offsets", file.index_type, "3", next(3)) << ','
         << entry("x.columns", file.index_type, file.columns_shape, next(4)) << ','
         << entry("dense", "BOOL", std::to_string(dense_size), next(dense_size)) << ','
         << entry(file.values_name, "BOOL", file.values_shape, next(16)) << '}';
  return load_bytes(file_of(header.str(), file.offsets + file.columns), dense_size + 16);
}

}  // namespace

TEST_CASE("the archive fuzzer's seeds load, and none does when cut short") {
  for (const std::string& seed : fuzzing::archive_seeds()) CHECK(fuzzing::load_and_use(seed));
  const std::string whole = contents_of(BLKSPRS_SOURCE_ROOT "/tests/data/format-1.safetensors");
  CHECK(fuzzing::load_and_use(whole));
  for (size_t size = 0; size < whole.size(); ++size)
    CHECK_FALSE(fuzzing::load_and_use(whole.substr(0, size)));
}

TEST_CASE("load names what is no safetensors file") {
  const TemporaryFolder folder;
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_ERROR("a regular file", load(folder / "pipe"));
  CHECK_ERROR("No such file", load(folder / "absent"));
  CHECK_ERROR("directory", load(folder.path()));
  CHECK_ERROR("expected a safetensors file", load_bytes("this is some other file"));
  CHECK_ERROR("Git LFS pointer", load_bytes("version 1\noid sha256:0\nsize 5\n"));
  CHECK_ERROR("GGUF", load_bytes("GGUF\3\0\0\0 and so on"s));
  CHECK_ERROR("pickle", load_bytes("PK\3\4\0\0\b\b and so on"s));
  CHECK_ERROR("pickle", load_bytes("\x80\x02\x8A\nl\xFC\x9C"
                                   "F and so on"));
}

TEST_CASE("load refuses a file that is cut short, in little memory") {
  CHECK_ERROR("ends too early", load_bytes(""));
  CHECK_ERROR("ends too early", load_bytes("abc"));
  CHECK_ERROR("ends too early: it has 10 bytes", load_bytes(length_field(100'000'000) + "{}"));
  CHECK_ERROR("describes 4000000000000 bytes of tensors, but the file has 4",
              load_header(entry("x", "F32", "1000000000000", "0,4000000000000"), 4));
}

TEST_CASE("load refuses offsets that overlap, leave a gap or overflow, in little memory") {
  const auto one = [](const std::string& shape, const std::string& range) {
    return load_header(entry("x", "F32", shape, range), 4);
  };
  const std::string large = entry("a", "BOOL", "100000000", "0,100000000") + ',';
  CHECK_ERROR("\"b\" to start at byte 100000000, got 8, which overlaps",
              load_header(large + entry("b", "F32", "1", "8,12"), 100'000'000));
  CHECK_ERROR("leaves a gap", one("1", "2,6"));
  CHECK_ERROR("leaves a gap", one("1", "9223372036854775803,9223372036854775807"));
  CHECK_ERROR("but the file has 4", one("0", "0,0"));
  CHECK_ERROR("\"x\": expected the shape [2] to take 8 bytes", one("2", "0,4"));
  CHECK_ERROR("to take 4 bytes", one("1", "4,0"));
  CHECK_ERROR("to take 4 bytes", one("1", "0"));
  CHECK_ERROR("below 2^63 for data_offsets", one("1", "18446744073709551612,0"));
  CHECK_ERROR("below 2^63 for data_offsets", one("1", "0,18446744073709551620"));
  CHECK_ERROR("for shape, got -1", one("-1", "0,4"));
  CHECK_ERROR("too many elements", one("4294967296,4294967296", "0,0"));
  CHECK_ERROR("too many elements", one("4611686018427387905", "0,4"));  // 4 bytes, modulo 2^64
}

TEST_CASE("load refuses a header past its limits, in little memory") {
  CHECK_ERROR("at most 100000000 bytes", load_bytes(length_field(100'000'001), 100'000'001));
  CHECK_ERROR("at most 100000000 bytes", load_bytes(length_field(UINT64_MAX)));
  CHECK_ERROR("at most 1000 line breaks", load_header(std::string(4'000'000, '\n') + 'x'));
  CHECK(load_header("\r\n\t" + entry("x", "I8", "\n1", "0,1"), 1).tensors.size() == 1);
  CHECK_ERROR("at most 3 deep", load_header(R"("x":)" + std::string(100'000, '[')));
  CHECK_ERROR("at most 3 deep", load_header(R"("x":{"shape":[[]]})"));
  CHECK_ERROR("at most 3 deep", load_header(R"("x":{"a":{}})"));
  CHECK(load_header(entry("x", "I8", "1,1,1,1,1,1,1,1,1,1,1,1", "0,1"), 1).tensors["x"].dim() ==
        12);
  std::string axes = "1,1,1,1,1,1,1,1,1,1,1,1,";
  CHECK_ERROR("at most 12 counts", load_header(entry("x", "I8", axes + '1', "0,1"), 1));
  while (axes.size() < 6'000'000) axes += axes;  // as a JSON array, more than there is room for
  CHECK_ERROR("at most 12 counts", load_header(entry("x", "I8", axes + '1', "0,1"), 1));
}

TEST_CASE("load refuses a header at its first bad member") {
  const std::string empty = entry("x", "F32", "0", "0,0");
  CHECK_ERROR("malformed", load_bytes(file_of("{")));
  CHECK_ERROR("malformed", load_header("\"\xFF\":1"));
  CHECK_ERROR("a JSON object", load_bytes(file_of("[]")));
  CHECK_ERROR("\"x\": expected an object that has \"dtype\"", load_header(R"("x":{}, no JSON)"));
  CHECK_ERROR("an object that has", load_header(R"("x":7)"));
  CHECK_ERROR("dtype to be a string", load_header(R"("x":{"dtype":7})"));
  CHECK_ERROR("shape to be a list", load_header(R"("x":{"dtype":"F32","shape":7})"));
  CHECK_ERROR("lacks the type C64", load_header(entry("x", "C64", "0", "0,0")));
  CHECK_ERROR("object of strings", load_header(R"("__metadata__":{"a":1})"));
  CHECK_ERROR("twice", load_header(empty + ',' + empty));
  CHECK_ERROR("twice", load_header(R"("__metadata__":null,"__metadata__":{})"));
  CHECK_ERROR("twice", load_header(R"("__metadata__":{"a":"1","a":"2"})"));
}

TEST_CASE("load refuses a later format or an invalid layout before it reads any values") {
  REQUIRE(load_sparse({}, 1).sparse.at("x").layout() == Layout::full({4, 4}, 2));
  CHECK_ERROR("a later blksprs", load_sparse({.format = "2"}));
  CHECK_ERROR("a tensor \"x.values\"", load_sparse({.values_name = "y.values"}));
  CHECK_ERROR("x.values of shape [4, 2, 2]", load_sparse({.values_shape = "16"}));
  CHECK_ERROR("x.columns of shape [4]", load_sparse({.columns_shape = "2,2"}));
  CHECK_ERROR("to be i32 or i64", load_sparse({.index_type = "BOOL"}));
  CHECK_ERROR("columns to rise", load_sparse({.columns = "\1\0\0\1"s}));
  CHECK_ERROR("columns to rise", load_sparse({.columns = "\0\0\0\1"s}));
  CHECK_ERROR("in [0, 2), got 2", load_sparse({.columns = "\0\2\0\1"s}));
  CHECK_ERROR("in [0, 2), got -1", load_sparse({.columns = "\xFF\1\0\1"s}));
  CHECK_ERROR("rise from 0 to 4", load_sparse({.offsets = "\0\7\4"s}));
  CHECK_ERROR("rise from 0 to 4", load_sparse({.offsets = "\0\2\3"s}));
  CHECK_ERROR("rise from 0 to 4", load_sparse({.offsets = "\1\3\5", .columns = "\1\2\1\2"}));
  for (const auto& [description, reason] :
       {std::pair("{", "malformed"),
        {"{}", "a shape and a block_size"},
        {R"({"shape":[[4]]})", "at most 3 deep"},
        {R"({"shape":[4],"block_size":2})", "[batch..., rows, cols]"},
        {R"({"shape":[4,4],"block_size":0})", "block size of 1, 2, 4"},
        {R"({"shape":[4,4],"block_size":4294967298})", "block size of 4294967298"},
        {R"({"shape":[4000000000,4],"block_size":2})", "row_offsets of shape [2000000001]"},
        {R"({"shape":[4,8000000000],"block_size":2})", "at most 2147483647 block rows"}}) {
    const SparseFile file{.description = description};
    CHECK_ERROR(reason, load_sparse(file));
  }
}

TEST_CASE("a vast sparse tensor with few blocks loads in little memory") {
  const Archive archive =
      load_sparse({.description = R"({"shape":[3,4000000001],"block_size":2})"}, 1);
  CHECK(archive.sparse.at("x").layout().block_count() == 4);
}
