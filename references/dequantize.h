#pragma once

#include "references/check/reference.h"

namespace fpconform {

MakeReference dequantize_reference;

}  // namespace fpconform
