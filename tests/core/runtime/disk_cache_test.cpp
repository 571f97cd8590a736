#include "core/runtime/disk/disk_cache.hpp"

#include <atomic>
#include <thread>

#include "support/files.hpp"

using namespace blksprs;
using namespace blksprs::testing;
namespace fs = std::filesystem;

namespace {

constexpr size_t kAmple = 1 << 20;

fs::path only_file(const TemporaryFolder& folder) {
  REQUIRE(folder.file_count() == 1);
  return fs::directory_iterator(folder.path())->path();
}

void age_files(const TemporaryFolder& folder) {
  for (const auto& file : fs::directory_iterator(folder.path()))
    last_write_time(file.path(), file.last_write_time() - std::chrono::hours(2));
}

}  // namespace

TEST_CASE("a disk cache gives back any bytes, from a folder that is its user's alone") {
  const TemporaryFolder home;
  const DiskCache cache(home / "größer a/b", kAmple);
  const std::string value("\0\n\r\xFF", 4);
  CHECK_FALSE(cache.find("a\nkey"));
  cache.store("a\nkey", value);
  cache.store("", "");
  CHECK(cache.find("a\nkey") == value);
  CHECK(cache.find("") == "");
  CHECK_FALSE(cache.find("a\nke"));
  CHECK(fs::status(home / "größer a/b").permissions() == fs::perms::owner_all);
}

TEST_CASE("a disk cache finds no entry that is cut, changed, longer, or another key's") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path(), kAmple);
  cache.store("other", "value");
  const std::string others = contents_of(only_file(folder));
  remove(only_file(folder));
  cache.store("key", "value");
  const std::string name = only_file(folder).filename();
  const std::string whole = contents_of(folder / name);
  std::vector<std::string> damaged{others, whole + '\0'};
  for (size_t n = 0; n < whole.size(); ++n) {
    damaged.push_back(whole.substr(0, n));
    damaged.emplace_back(whole)[n] ^= 1;
  }
  for (const std::string& bytes : damaged) {
    folder.write(name, bytes);
    CHECK_FALSE(cache.find("key"));
  }
  cache.store("key", "value");
  CHECK(cache.find("key") == "value");
}

TEST_CASE("a full disk cache drops what was used longest ago, and no file of anyone else's") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path(), 3500);
  const std::string value(1000, 'x');
  const std::array foreign{folder.write("notes.kernel", value),
                           folder.write("blksprs-notes.txt", value)};
  const std::string abandoned = folder.write("blksprs-0badf00d.draft", value);
  for (const char* key : {"first", "second", "third"}) {
    cache.store(key, value);
    age_files(folder);
  }
  const std::string in_progress = folder.write("blksprs-00c0ffee.draft", value);
  CHECK(cache.find("first"));
  cache.store("fourth", value);
  CHECK_FALSE(cache.find("second"));
  for (const char* key : {"first", "third", "fourth"}) CHECK(cache.find(key));
  for (const std::string& path : foreign) CHECK(fs::exists(path));
  CHECK(fs::exists(in_progress));
  CHECK_FALSE(fs::exists(abandoned));
}

TEST_CASE("of those who claim a key of a disk cache, only one makes its value") {
  const TemporaryFolder folder;
  const DiskCache cache(folder / "cache", 1 << 20);
  std::atomic<int> made = 0;
  const auto get = [&] {
    const DiskCache::Claim claim(cache, "key");
    if (cache.find("key")) return;
    ++made;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    cache.store("key", "value");
  };
  { const std::array threads{std::jthread(get), std::jthread(get), std::jthread(get)}; }
  CHECK(made == 1);
  CHECK(std::distance(std::filesystem::directory_iterator(folder / "cache"), {}) == 1);
}

TEST_CASE("a disk cache that cannot be written finds nothing, and says why it stores nothing") {
  const TemporaryFolder folder;
  const DiskCache cache(fs::path(folder.write("file", "")) / "kernels", kAmple);
  CHECK_FALSE(cache.find("key"));
  CHECK_ERROR("cannot write", cache.store("key", "value"));
}

TEST_CASE("threads that fill and trim one disk cache only ever find whole entries") {
  const TemporaryFolder folder;
  std::atomic<int> found = 0;
  std::atomic<int> wrong = 0;
  const auto work = [&] {
    const DiskCache cache(folder.path(), 400'000);
    for (int n = 0; n < 40; ++n) {
      const std::string key(1, static_cast<char>('a' + n % 5));
      const std::string value(90'000, key[0]);
      cache.store(key, value);
      if (const auto entry = cache.find(key)) ++(entry == value ? found : wrong);
    }
  };
  std::array<std::thread, 4> threads;
  for (std::thread& thread : threads) thread = std::thread(work);
  for (std::thread& thread : threads) thread.join();
  CHECK(found > 0);
  CHECK(wrong == 0);
}
