#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lm {

/// A value in a JSON file that knows its place, so that an error can name the file and the key.
/// It also spares its users the time to compile nlohmann/json.
class Setting {
 public:
  /// The whole of a file.
  static Setting parse(const std::string& file, std::string_view text);

  /// False if it is null or absent.
  explicit operator bool() const;
  bool is_text() const;
  bool is_list() const;
  bool is_object() const;
  bool is(double number) const;
  /// Of an object or a list.
  size_t size() const;

  // Each of these throws if the value has another type. Null is an empty object or list.
  bool has(const std::string& key) const;
  Setting operator[](const std::string& key) const;
  void for_each_member(const std::function<void(const std::string&, const Setting&)>& visit) const;
  void for_each_item(const std::function<void(const Setting&)>& visit) const;
  std::vector<Setting> items() const;
  const std::string& text() const;
  int32_t id() const;
  /// A positive integer. Without a fallback it must be there.
  int64_t count(std::optional<int64_t> fallback = {}) const;
  /// A number of 0 or more, likewise.
  double number(std::optional<double> fallback = {}) const;
  bool flag_or(bool fallback) const;
  std::string text_or(const std::string& fallback) const { return *this ? text() : fallback; }

  /// An object as indented JSON, with these members set.
  std::string dump_with(const std::vector<std::pair<std::string, std::string>>& members) const;

  [[noreturn]] void refuse(const std::string& reason) const;
  [[noreturn]] void expected(const std::string& what) const;
  [[noreturn]] void unsupported() const;

 private:
  Setting(std::shared_ptr<const nlohmann::json> value, std::string place)
      : value_(std::move(value)), place_(std::move(place)) {}

  std::shared_ptr<const nlohmann::json> value_;  // keeps the whole file alive
  std::string place_;                            // as "tokenizer.json: model.merges[7]"
};

/// In quotes, short and on one line, for a message.
std::string shown(std::string_view text);

}  // namespace lm
