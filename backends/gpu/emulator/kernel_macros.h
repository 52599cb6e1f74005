#pragma once

// Makes device code ordinary C++. The build defines FPCONFORM_ISA as the target's name.

#include "backends/gpu/emulator/emulated_device.h"

#define FPCONFORM_QUOTE(name) #name
#define FPCONFORM_NAME_OF(macro) FPCONFORM_QUOTE(macro)

#define FPCONFORM_DEVICE inline
// NOLINTBEGIN(bugprone-macro-parentheses): Arguments is a type.
#define FPCONFORM_KERNEL(name, Arguments)                                                                   \
  inline void name(const Arguments& p);                                                                     \
  const bool name##_is_listed = emulator::list_kernel(                                                      \
      FPCONFORM_NAME_OF(FPCONFORM_ISA), #name,                                                              \
      {sizeof(Arguments), [](const void* arguments) { name(*static_cast<const Arguments*>(arguments)); }}); \
  inline void name(const Arguments& p)
// NOLINTEND(bugprone-macro-parentheses)
