#pragma once

#include "fpconform/backend.h"

namespace fpconform::cpu {

// What fpconform_get_backend would return, for a backend that is linked into the program.
const fpconform_backend* embedded_backend();

}  // namespace fpconform::cpu
