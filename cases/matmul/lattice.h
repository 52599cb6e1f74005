#pragma once

// Operands whose sums no accumulator can get wrong: small integers times powers of two, few enough that every
// partial sum fits the accumulator's bits. Their outputs are compared bit for bit.

#include <cstdint>
#include <limits>

#include "cases/matmul/draft.h"

namespace fpconform {

struct ScaleSpread {
  int base = -3;          // the least exponent
  int across_rows = 3;    // how far a row's exponents may lie above the base
  int along_k = 2;        // and how far apart within the row, which costs accumulator bits
  bool fractions = true;  // 1.5 times a power of two as well, if the format can hold it
};

// Each scale differs from 1 if it is alone, and else from the one before it and the one above.
void draw_scales(DraftOperand& operand, Random& random, const ScaleSpread& spread = {});
void draw_both_scales(MatmulDraft& draft, Random& random, const ScaleSpread& spread = {});

struct Lattice {
  int bits;             // the accumulator's fraction bits
  int largest = 4;      // elements are 1 to this many units
  int headroom = 1;     // leaves room for later factors and addends
  bool at_top = false;  // the units are as large as the formats allow, and all elements positive
  int64_t first_k = 0;
  int64_t end_k = std::numeric_limits<int64_t>::max();
};

// The exponent of the unit of an operand's elements.
int unit_exponent(const Format& format, const Lattice& lattice);

// Every scaled element of this row is a multiple of 2 to this power.
int last_place_exponent(const DraftOperand& operand, int64_t row, const Lattice& lattice);

// Fills B, and as much of each row of A as the bits allow under the draft's scales. Where that is not all,
// the rows take turns, so that together they still reach every K position.
void fill_lattice(MatmulDraft& draft, Random& random, const Lattice& lattice);

}  // namespace fpconform
