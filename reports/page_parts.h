#pragma once

#include <string_view>

namespace fpconform {

// The files of reports/page/, which the build puts into the program.
extern const std::string_view kPageFrame;
extern const std::string_view kPageStyle;
extern const std::string_view kPageScript;

}  // namespace fpconform
