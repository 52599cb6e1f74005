// What nearly every test includes. `./dev lint` precompiles it.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "source-headers.h"
