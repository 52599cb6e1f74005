#pragma once

// Crosses each hazard with the classes of shapes and with a family's options.

#include "cases/family.h"
#include "cases/hazards/hazard.h"
#include "cases/shapes/classes.h"
#include "cases/shapes/ladders.h"

namespace fpconform::hazards {

// Returns every hazard that changes values or memory.
std::span<const Hazard> all_hazards();

// Adds the cases "FAMILY/HAZARD[-with-OPTION]/SHAPE". A family whose formats a pattern spells out gets each
// hazard at each shape and with each option. Any other gets a share, and the shares of its siblings differ.
void add_cases(const Family& family, Detail detail, Subject subject, CaseList& cases);

// Returns those of the family's generators that have one of these names and can fill any shape. Its cases are
// the last in the list.
std::vector<Resize> generators_named(const Family& family, std::initializer_list<std::string_view> names,
                                     const CaseList& cases);

// Adds a generator at the classes of shapes, and at the rungs of the ladders, which are the hazard of size.
void add_size_cases(const Family& family, Detail detail, const Resize& generator,
                    std::span<const Shape> classes, std::span<const Rung> ladders, CaseList& cases);

}  // namespace fpconform::hazards
