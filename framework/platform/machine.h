#pragma once

#include <string>

namespace fpconform::platform {

std::string host_name();
// "Linux 6.8.0 x86_64"
std::string system_name();
std::string processor_name();

}  // namespace fpconform::platform
