#pragma once

#include <string>

namespace fpconform::platform {

std::string host_name();
// "Linux 6.8.0 x86_64"
std::string system_name();
std::string processor_name();

// Asks for the registers of Intel's AMX. False if the processor or the system has none to give.
bool request_matrix_tiles();

}  // namespace fpconform::platform
