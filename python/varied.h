#pragma once

// The part of fpconform._core through which fpconform._varied checks a kernel by its reference.

#include <nanobind/nanobind.h>

namespace fpconform {

void define_varied(nanobind::module_& module);

}  // namespace fpconform
