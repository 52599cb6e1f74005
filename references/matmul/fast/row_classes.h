#pragma once

// Rows with the same elements and scales have the same right outputs, and are multiplied once.

#include <vector>

#include "references/matmul/item.h"

namespace fpconform {

// Each class is in rising order, and so are their first rows.
using RowClasses = std::vector<Rows>;

// None if there would be more than `most`.
RowClasses classes_of(const StoredOperand& operand, int64_t most);

}  // namespace fpconform
