#pragma once

// The argument blocks, as the host fills them and the kernels read them. Device code includes no standard
// header, since the compilers that build it may have none.

namespace fpconform::gpu {

using Index = long long;
using Word = unsigned;

// fp8 and bf8 are the target's own E4M3 and E5M2, which are the FNUZ formats on some.
enum class Type : unsigned char { f32, f16, bf16, fp8, bf8, e8m0, e2m3, e3m2, e2m1, ue4m3 };

enum class Function : unsigned char {
  add,
  sub,
  mul,
  div,
  sqrt,
  fma,
  min,
  max,
  neg,
  abs,
  relu,
  exp,
  tanh,
  silu,
  gelu_erf,
  gelu_tanh,
};

// Strides are in elements. `data` is null for a tensor that the problem lacks.
struct Matrix {
  void* data;
  Index row_stride;
  Index batch_stride;
  Type type;
};

struct Scales {
  Matrix values;
  int block_rows;
  int block_columns;
};

// E8M0 rounds up or toward zero, and every other type to nearest-even.
struct Narrowing {
  Type type;
  bool saturate;
  bool round_up;
};

// Each thread of a pointwise kernel takes four neighbours, which fill one register of FP8 codes.
constexpr int kQuad = 4;
constexpr int kPointwiseThreads = 256;

struct PointwiseArguments {
  Matrix a;
  Matrix b;
  Matrix c;
  Matrix out;
  Index rows;
  Index columns;
  Narrowing narrowing;
  Function function;
};

// `b` holds the random words, of which the low `random_bits` count. Without it, `c` holds a seed for each
// row.
struct StochasticArguments {
  PointwiseArguments tensors;
  int random_bits;
};

// Each thread takes one block.
constexpr int kMxBlock = 32;

struct QuantizeArguments {
  Matrix x;
  Matrix scales;
  Matrix out;
  Index rows;
  Index columns;
  Word carry;  // the scale rule: added to the bits of the block's maximum before its exponent is taken
  int largest_exponent;  // that the element format has
};

// One wave makes each tile. Tiles are numbered along rows, then down, then through the batch.
struct MatmulArguments {
  Matrix a;
  Matrix b;
  Scales scale_a;
  Scales scale_b;
  const float* alpha;
  Matrix c;
  Matrix bias;
  const float* scale_out;
  Matrix out;
  int m;
  int n;
  int k;
  int group;  // no scale of either operand changes within this many K positions
  int chain;  // the unit's running sum moves to f32 this often
  Narrowing narrowing;
  int first_group;  // where this launch starts, as one of several
};

constexpr int kWeightRows = 8;

struct WeightArguments {
  Matrix a;
  const unsigned char* packed;  // dense rows of two codes a byte, the first in the high half
  const float* codebook;
  Matrix scales;
  Matrix bias;
  Matrix out;
  int m;
  int n;
  int k;
  int block;  // even
  Narrowing narrowing;
  int first_group;
};

}  // namespace fpconform::gpu
