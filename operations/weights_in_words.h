#pragma once

#include "operations/reading.h"

namespace fpconform {

// The qweight, qzeros, scales and g_idx of GPTQ or AWQ, as add_weights has them.
void add_weights_in_words(Reading& reading, Tensor& a, const Shape& shape, Layout layout);

}  // namespace fpconform
