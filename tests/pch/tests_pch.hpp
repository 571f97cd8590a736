// Precompiled: what the tests include.
#include <doctest/doctest.h>

#include <cmath>
#include <ostream>

#include "blksprs/blksprs.hpp"
