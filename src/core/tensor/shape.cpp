#include "blksprs/shape.hpp"

#include "core/runtime/fail.hpp"

namespace blksprs {

void Shape::throw_too_many_axes() { fail("Shape", "expected at most {} axes", kMaxRank); }

int64_t Shape::at(size_t axis) const {
  if (axis >= size_) fail("Shape", "{} has no axis {}", *this, axis);
  return values_[axis];
}

void Shape::resize(size_t count, int64_t value) {
  while (size_ < count) push_back(value);
  size_ = count;
}

Shape::iterator Shape::insert(const_iterator position, int64_t value) {
  int64_t* const place = begin() + (position - begin());
  push_back(value);
  std::rotate(place, end() - 1, end());
  return place;
}

Shape::iterator Shape::erase(const_iterator position) {
  int64_t* const place = begin() + (position - begin());
  std::copy(place + 1, end(), place);
  pop_back();
  return place;
}

}  // namespace blksprs
