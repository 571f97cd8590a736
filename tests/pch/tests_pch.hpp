// Precompiled: what every test includes. doctest is left out, since main.cpp configures it.
#include "blksprs/blksprs.hpp"
