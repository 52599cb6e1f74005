#pragma once

// From the name of a family of matmuls to its cases.

#include "cases/family.h"
#include "cases/matmul/draft.h"

namespace fpconform {

// Takes the formats of A, B and the output. Throws UsageError if they and the scheme make no matmul.
MatmulSetup parse_setup(const Formats& formats, std::string_view scheme);
std::vector<std::string> usual_scalings(const Formats& formats);

// matmul.cpp has the families of two narrow floats, codebook.cpp those whose B is indices into a codebook,
// and serving.cpp all others.
void list_codebook_families(std::vector<ListedFamily>& listed);
void add_codebook_family(const Signature& signature, const Family& family, const Fit& fit, CaseList& cases);
void list_served_families(std::vector<ListedFamily>& listed);
void add_served_family(const Signature& signature, const Family& family, const Fit& fit, CaseList& cases);

}  // namespace fpconform
