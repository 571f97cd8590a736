#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <iterator>
#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace blksprs {

namespace detail {

/// Lets braces mix integer types without a narrowing error.
struct AnyInteger {
  template <std::integral T>
  AnyInteger(T number) : value(static_cast<int64_t>(number)) {}
  int64_t value;
};

}  // namespace detail

/// The extents or strides of a tensor: like a `std::vector<int64_t>` that never allocates.
class Shape {
 public:
  using value_type = int64_t;
  using iterator = int64_t*;
  using const_iterator = const int64_t*;

  /// The most axes that a tensor can have.
  static constexpr int kMaxRank = 12;

  /// No axes: the shape of a scalar.
  Shape() = default;
  Shape(std::initializer_list<detail::AnyInteger> values) {
    for (const auto entry : values) push_back(entry.value);
  }
  /// `value` has no default, because Clang would then take `Shape{n}` in a template for this call.
  explicit Shape(size_t count, int64_t value) { resize(count, value); }
  template <std::input_iterator Iterator>
  Shape(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(static_cast<int64_t>(*first));
  }
  template <std::integral T>
  Shape(const std::vector<T>& values) : Shape(values.begin(), values.end()) {}
  operator std::vector<int64_t>() const { return {begin(), end()}; }

  // These and the modifiers below are std::vector's. Only `at` checks its argument.
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return values_.data(); }
  const int64_t* data() const { return values_.data(); }
  iterator begin() { return data(); }
  const_iterator begin() const { return data(); }
  iterator end() { return data() + size_; }
  const_iterator end() const { return data() + size_; }
  int64_t& operator[](size_t axis) { return values_[axis]; }
  int64_t operator[](size_t axis) const { return values_[axis]; }
  int64_t at(size_t axis) const;
  int64_t& front() { return values_[0]; }
  int64_t front() const { return values_[0]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }

  /// Throws beyond `kMaxRank` axes.
  void push_back(int64_t value) {
    if (size_ == kMaxRank) throw_too_many_axes();
    values_[size_++] = value;
  }
  void pop_back() { --size_; }
  void clear() { size_ = 0; }
  void resize(size_t count, int64_t value = 0);
  iterator insert(const_iterator position, int64_t value);
  iterator erase(const_iterator position);

  /// The product of the extents; 1 when there are none.
  int64_t numel() const {
    int64_t product = 1;
    for (const int64_t extent : *this) product *= extent;
    return product;
  }

  /// Whether all extents are equal.
  friend bool operator==(const Shape& a, const Shape& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  [[noreturn]] static void throw_too_many_axes();

  std::array<int64_t, kMaxRank> values_{};
  size_t size_ = 0;
};

/// Such as "[2, 3]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace blksprs

#pragma GCC visibility pop
