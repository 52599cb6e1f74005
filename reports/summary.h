#pragma once

// What a reader must know of a whole run before signing it off.

#include <string>
#include <vector>

#include "framework/result.h"

namespace fpconform {

// A way in which a run proves less than its verdict may suggest.
struct Caveat {
  std::string title;
  std::string text;
  std::string subject;  // follows the text, and is the only part that may be a user's or a backend's
};

std::vector<Caveat> caveats_of(const RunReport& report);

// Returns those of them that nothing else in the terminal's report shows, which puts them above its verdict.
std::vector<Caveat> verdict_caveats_of(const RunReport& report);

// The version, the tier, the seed, the time and the like.
Properties facts_of(const RunReport& report);

// "1048 pass, 2 fail, 30 unsupported (10 not on the chip, 20 without a kernel)"
std::string counts_text(const RunReport& report);
// "node1, node2 (Linux 6.8.0 x86_64)"
std::string hosts_text(const RunReport& report);

// A declaration as the choices that it makes, each "key=value", and the keys that it leaves open.
struct DeclarationText {
  std::vector<std::string> declared;
  std::vector<std::string> open;
};
DeclarationText declaration_text(const Declaration& declaration);

}  // namespace fpconform
