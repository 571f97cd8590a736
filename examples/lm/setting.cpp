#include "setting.hpp"

#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "../text.hpp"
#include "json.hpp"

namespace lm {
namespace {

/// Tokens are kept in a table by id. This is eight times the largest vocabularies.
constexpr uint64_t kIdLimit = 1 << 21;

std::string place_of_member(const std::string& place, const std::string& key) {
  const bool is_name = !key.empty() && key.size() < 80 && std::ranges::all_of(key, [](uint8_t x) {
    return std::isalnum(x) || x == '_';
  });
  return place + (place.ends_with(' ') ? "" : ".") + (is_name ? key : shown(key));
}

std::string described(const Json& value) {
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  return value.is_string() ? shown(value.get_ref<const std::string&>()) : value.dump();
}

}  // namespace

Setting Setting::parse(const std::string& file, std::string_view text) {
  return {std::make_shared<const Json>(parse_json(file, text)), file + ": "};
}

Setting::operator bool() const { return !value_->is_null(); }
bool Setting::is_text() const { return value_->is_string(); }
bool Setting::is_list() const { return value_->is_array(); }
bool Setting::is_object() const { return value_->is_object(); }
bool Setting::is(double number) const { return *value_ == number; }
size_t Setting::size() const { return value_->size(); }

bool Setting::has(const std::string& key) const {
  if (*this && !is_object()) expected("an object");
  return value_->contains(key);
}

Setting Setting::operator[](const std::string& key) const {
  static const Json kAbsent;
  return {{value_, has(key) ? &value_->at(key) : &kAbsent}, place_of_member(place_, key)};
}

void Setting::for_each_member(
    const std::function<void(const std::string&, const Setting&)>& visit) const {
  if (!*this) return;
  if (!is_object()) expected("an object");
  for (const auto& [key, member] : value_->get_ref<const Json::object_t&>())
    visit(key, {{value_, &member}, place_of_member(place_, key)});
}

void Setting::for_each_item(const std::function<void(const Setting&)>& visit) const {
  if (*this && !is_list()) expected("a list");
  for (size_t at = 0; at < value_->size(); ++at)
    visit({{value_, &value_->at(at)}, place_ + '[' + std::to_string(at) + ']'});
}

std::vector<Setting> Setting::items() const {
  std::vector<Setting> items;
  items.reserve(size());
  for_each_item([&](const Setting& item) { items.push_back(item); });
  return items;
}

const std::string& Setting::text() const {
  if (!is_text()) expected("a string");
  return value_->get_ref<const std::string&>();
}

int32_t Setting::id() const {
  if (!value_->is_number_unsigned() || value_->get<uint64_t>() >= kIdLimit)
    expected("an id below " + std::to_string(kIdLimit));
  return value_->get<int32_t>();
}

int64_t Setting::count(std::optional<int64_t> fallback) const {
  if (!*this && fallback) return *fallback;
  if (!value_->is_number_unsigned() || is(0) || value_->get<uint64_t>() > 1U << 30)
    expected("a positive integer");
  return value_->get<int64_t>();
}

double Setting::number(std::optional<double> fallback) const {
  if (!*this && fallback) return *fallback;
  if (!value_->is_number() || value_->get<double>() < 0) expected("a number of 0 or more");
  return value_->get<double>();
}

bool Setting::flag_or(bool fallback) const {
  if (*this && !value_->is_boolean()) expected("true or false");
  return *this ? value_->get<bool>() : fallback;
}

std::string Setting::dump_with(
    const std::vector<std::pair<std::string, std::string>>& members) const {
  Json copy = *value_;
  for (const auto& [key, text] : members) copy[key] = text;
  return copy.dump(2) + '\n';
}

void Setting::refuse(const std::string& reason) const {
  throw std::runtime_error(place_ + ": " + reason);
}

void Setting::expected(const std::string& what) const {
  refuse("expected " + what + ", got " + described(*value_));
}

void Setting::unsupported() const { refuse(described(*value_) + " is not supported"); }

std::string shown(std::string_view text) {
  return Json(utf8::replace_invalid(text.substr(0, 80))).dump();
}

}  // namespace lm
