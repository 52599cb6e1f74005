#pragma once

#include <nanobind/nanobind.h>

namespace fpconform {

// Adds the classes with which fpconform._replay rounds the steps of a reference, and judges by them.
void define_replays(nanobind::module_& module);

}  // namespace fpconform
