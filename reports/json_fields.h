#pragma once

// The pieces of the JSON format, which the journal and the HTML page use too.

#include <nlohmann/json.hpp>
#include <string>

#include "framework/result.h"

namespace fpconform {

using Json = nlohmann::ordered_json;

inline constexpr int kResultsFormat = 1;

Json json_of(const Result& result);
Json json_of(const Pictures& pictures);
// Returns the count of a reachable bin, and the kind of any other.
Json hits_of(const Bin& bin);
// All but the results.
Json heading_of(const RunReport& report);
// On one line, with bytes that are not UTF-8 replaced.
std::string line_of(const Json& json);

// These throw UsageError, or nlohmann::json::exception for a key that is absent or of the wrong type.
Result result_from(const nlohmann::json& json);
RunReport heading_from(const nlohmann::json& json);

}  // namespace fpconform
