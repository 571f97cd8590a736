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

/// @addtogroup tensors
/// @{

namespace detail {

/// Lets braces mix integer types without a narrowing error.
struct AnyInteger {
  template <std::integral T>
  AnyInteger(T number) : value(static_cast<int64_t>(number)) {}
  int64_t value;
};

}  // namespace detail

/// The extents or strides of a tensor. It works like a `std::vector<int64_t>` that never allocates.
class Shape {
 public:
  /// The type of an extent.
  using value_type = int64_t;
  /// Walks the extents, and may change them.
  using iterator = int64_t*;
  /// Walks the extents without changing them.
  using const_iterator = const int64_t*;

  /// The most axes that a tensor can have.
  static constexpr int kMaxRank = 12;

  /// Makes the shape of a scalar, which has no axes.
  Shape() = default;
  /// Takes the extents in braces. They may mix integer types.
  Shape(std::initializer_list<detail::AnyInteger> values) {
    for (const auto entry : values) push_back(entry.value);
  }
  /// Makes `count` axes of extent `value`. There is no default for `value`, because Clang would
  /// then take `Shape{n}` in a template for this call.
  explicit Shape(size_t count, int64_t value) { resize(count, value); }
  /// Copies the extents from a range.
  template <std::input_iterator Iterator>
  Shape(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(static_cast<int64_t>(*first));
  }
  /// Copies the extents from a vector of any integer type.
  template <std::integral T>
  Shape(const std::vector<T>& values) : Shape(values.begin(), values.end()) {}
  /// Copies the extents into a vector.
  operator std::vector<int64_t>() const { return {begin(), end()}; }

  /// The number of axes.
  size_t size() const { return size_; }
  /// Whether there are no axes.
  bool empty() const { return size_ == 0; }
  /// The extents as an array that may be changed.
  int64_t* data() { return values_.data(); }
  /// The extents as a read-only array.
  const int64_t* data() const { return values_.data(); }
  /// An iterator to the first extent.
  iterator begin() { return data(); }
  /// A read-only iterator to the first extent.
  const_iterator begin() const { return data(); }
  /// An iterator past the last extent.
  iterator end() { return data() + size_; }
  /// A read-only iterator past the last extent.
  const_iterator end() const { return data() + size_; }
  /// A reference to the extent of `axis`, which is not checked.
  int64_t& operator[](size_t axis) { return values_[axis]; }
  /// The extent of `axis`, which is not checked.
  int64_t operator[](size_t axis) const { return values_[axis]; }
  /// The extent of `axis`. Throws an Error if there is no such axis.
  int64_t at(size_t axis) const;
  /// A reference to the first extent, which must exist.
  int64_t& front() { return values_[0]; }
  /// The first extent, which must exist.
  int64_t front() const { return values_[0]; }
  /// A reference to the last extent, which must exist.
  int64_t& back() { return values_[size_ - 1]; }
  /// The last extent, which must exist.
  int64_t back() const { return values_[size_ - 1]; }

  /// Appends an axis. Throws an Error beyond `kMaxRank` axes.
  void push_back(int64_t value) {
    if (size_ == kMaxRank) throw_too_many_axes();
    values_[size_++] = value;
  }
  /// Removes the last axis, which must exist.
  void pop_back() { --size_; }
  /// Removes all axes.
  void clear() { size_ = 0; }
  /// Keeps the first `count` axes, or appends axes of extent `value` until there are that many.
  void resize(size_t count, int64_t value = 0);
  /// Adds an axis before `position`, and returns its place.
  iterator insert(const_iterator position, int64_t value);
  /// Removes the axis at `position`, and returns the place of the next.
  iterator erase(const_iterator position);

  /// The product of the extents, which is 1 when there are none.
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

/// Writes the shape as text, such as "[2, 3]".
std::string to_string(const Shape& shape);
/// Prints the shape as `to_string` writes it.
std::ostream& operator<<(std::ostream& out, const Shape& shape);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
