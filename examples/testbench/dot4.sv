// Stands for a design that you already have: c + a[0] * b[0] + ... + a[3] * b[3], from E5M2 into f16.
//
// The five terms are aligned to the largest exponent, with a sticky bit each, and added in one tree. The sum is
// rounded once, to nearest-even. dot4.toml says the same to fpconform.
module dot4 (
    input  logic [3:0][7:0] a,
    input  logic [3:0][7:0] b,
    input  logic [15:0]     c,
    output logic [15:0]     result,
    output logic [4:0]      flags   // invalid, divide-by-zero, overflow, underflow, inexact
);
  localparam int TERMS = 5;
  localparam int KEPT = 16;  // the fraction bits that alignment keeps
  localparam int TERM_BITS = KEPT + 2;  // A product of significands is less than 4.
  localparam int SUM_BITS = TERM_BITS + 3;

  typedef struct packed {
    logic                 negative;
    logic [5:0]           exponent;     // biased by 30; 0 for a zero
    logic [TERM_BITS-1:0] significand;
    logic                 infinite;
    logic                 nan;
    logic                 invalid;
  } term_t;

  // E5M2 is the upper byte of f16, so one decoder serves both.
  function automatic term_t decode(logic [15:0] code);
    term_t term;
    logic  is_normal = code[14:10] != 0;
    term.negative    = code[15];
    term.exponent    = code[14:0] == 0 ? 6'd0 : 6'd15 + (is_normal ? 6'(code[14:10]) : 6'd1);
    term.significand = TERM_BITS'({is_normal, code[9:0]}) << (KEPT - 10);
    term.infinite    = code[14:0] == 15'h7c00;
    term.nan         = code[14:0] > 15'h7c00;
    term.invalid     = term.nan && !code[9];
    return term;
  endfunction

  function automatic term_t multiply(term_t x, term_t y);
    term_t term;
    logic  is_zero = x.significand == 0 || y.significand == 0;
    logic  is_zero_times_infinity = is_zero && (x.infinite || y.infinite);
    term.negative    = x.negative != y.negative;
    term.exponent    = is_zero ? 6'd0 : x.exponent + y.exponent - 6'd30;
    term.significand = TERM_BITS'(6'(x.significand[KEPT-:3]) * 6'(y.significand[KEPT-:3])) << (KEPT - 4);
    term.nan         = x.nan || y.nan || is_zero_times_infinity;
    term.infinite    = !term.nan && (x.infinite || y.infinite);
    term.invalid     = x.invalid || y.invalid || is_zero_times_infinity;
    return term;
  endfunction

  // 1. Multiply, and find the largest exponent.
  term_t [TERMS-1:0] terms;
  logic  [5:0]       top;

  always_comb begin
    for (int k = 0; k < 4; k++) terms[k] = multiply(decode({a[k], 8'h0}), decode({b[k], 8'h0}));
    terms[4] = decode(c);
    top = 0;
    for (int k = 0; k < TERMS; k++) if (terms[k].exponent > top) top = terms[k].exponent;
  end

  // 2. Align and add.
  logic signed [SUM_BITS:0] sum;
  logic                     has_lost_bits;

  always_comb begin
    sum = 0;
    has_lost_bits = 0;
    for (int k = 0; k < TERMS; k++) begin
      automatic logic [5:0] shift = top - terms[k].exponent;
      automatic logic [SUM_BITS:0] aligned = (SUM_BITS + 1)'(terms[k].significand) >> shift;
      automatic logic sticky = (terms[k].significand & ~({TERM_BITS{1'b1}} << shift)) != 0;
`ifndef PLANT_BUG
      aligned[0] |= sticky;
`endif
      has_lost_bits |= sticky;
      sum += terms[k].negative ? -aligned : aligned;
    end
  end

  // 3. Normalize, and round to nearest-even.
  logic [SUM_BITS-1:0] magnitude, normalized, placed;
  int                  exponent;  // as f16 biases it, but without a limit
  logic [15:0]         rounded;   // the exponent and the fraction, with room to overflow
  logic is_inexact, is_tiny, overflows;

  always_comb begin
    automatic int leading = 0;
    automatic int below_normal;
    automatic logic guard, sticky;
    magnitude = SUM_BITS'(sum < 0 ? -sum : sum);
    for (int i = 0; i < SUM_BITS; i++) if (magnitude[i]) leading = i;
    normalized = magnitude << (SUM_BITS - 1 - leading);
    exponent = int'(top) - 15 + leading - KEPT;

    below_normal = exponent < 1 ? 1 - exponent : 0;
    placed = normalized >> below_normal;
    guard = placed[SUM_BITS-12];
    sticky = placed[SUM_BITS-13:0] != 0 || placed << below_normal != normalized;
    // The leading bit adds 1 to the exponent's field, and so does a carry out of the fraction.
    rounded = {6'(exponent + below_normal - 1), 10'h0} + 16'(placed[SUM_BITS-1-:11]) +
        16'(guard && (sticky || placed[SUM_BITS-11]));

    is_inexact = guard || sticky || has_lost_bits;
    // Tininess is detected after rounding: eleven ones and a guard bit carry into the normal range.
    is_tiny = exponent < 0 || (exponent == 0 && !(&normalized[SUM_BITS-1-:12]));
    overflows = rounded >= 16'h7c00;
  end

  // 4. Choose between that and the special results.
  always_comb begin
    automatic logic any_nan = 0, invalid = 0, all_negative = 1;
    automatic logic [1:0] infinities = 0;  // indexed by sign
    for (int k = 0; k < TERMS; k++) begin
      any_nan |= terms[k].nan;
      invalid |= terms[k].invalid;
      all_negative &= terms[k].negative;
      infinities[terms[k].negative] |= terms[k].infinite;
    end
    if (any_nan || &infinities) {result, flags} = {16'h7e00, invalid || &infinities, 4'b0000};
    else if (|infinities) {result, flags} = {infinities[1], 15'h7c00, 5'b00000};
    else if (magnitude == 0) {result, flags} = {all_negative, 15'h0, 4'b0000, has_lost_bits};
    else if (overflows) {result, flags} = {sum < 0, 15'h7c00, 5'b00101};
    else {result, flags} = {sum < 0, rounded[14:0], 3'b000, is_tiny && is_inexact, is_inexact};
  end
endmodule
