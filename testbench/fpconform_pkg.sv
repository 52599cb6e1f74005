// fpconform's references for SystemVerilog testbenches. Link libfpconform_testbench, which lies beside this file.
// fpconform/testbench.h describes each function, and docs/testbenches.md is the manual.
package fpconform_pkg;

  // A testbench uses only some of these.
  /* verilator lint_off UNUSEDPARAM */
  localparam int unsigned FPCONFORM_INEXACT = 1;
  localparam int unsigned FPCONFORM_UNDERFLOW = 2;
  localparam int unsigned FPCONFORM_OVERFLOW = 4;
  localparam int unsigned FPCONFORM_DIVIDE_BY_ZERO = 8;
  localparam int unsigned FPCONFORM_INVALID = 16;
  localparam int unsigned FPCONFORM_FAILED = 128;
  localparam int unsigned FPCONFORM_NO_FLAGS = 256;
  localparam int unsigned FPCONFORM_VECTOR_BITS = 2048;
  /* verilator lint_on UNUSEDPARAM */

  // Element 0 lies in the lowest bits.
  typedef bit [FPCONFORM_VECTOR_BITS-1:0] fpconform_bits;
  typedef logic [FPCONFORM_VECTOR_BITS-1:0] fpconform_vector;

  import "DPI-C" function chandle fpconform_open(input string name, input string settings = "");
  import "DPI-C" function void fpconform_close(input chandle instruction);
  import "DPI-C" function string fpconform_error();
  import "DPI-C" function int unsigned fpconform_terms(input chandle instruction);
  import "DPI-C" function int unsigned fpconform_operand_bits(input chandle instruction, input int unsigned operand);

  // Each of these returns one right result.
  import "DPI-C" function int unsigned fpconform_convert(
    input chandle instruction, input int unsigned x, input int unsigned random, output int unsigned flags);
  import "DPI-C" function int unsigned fpconform_elementwise(
    input chandle instruction, input int unsigned a, input int unsigned b, input int unsigned c,
    output int unsigned flags);
  import "DPI-C" function int unsigned fpconform_dot(
    input chandle instruction, input fpconform_bits a, input fpconform_bits b, input int unsigned c,
    output int unsigned flags);
  import "DPI-C" function int unsigned fpconform_scaled_dot(
    input chandle instruction, input fpconform_bits a, input fpconform_bits b, input int unsigned c,
    input fpconform_bits scale_a, input fpconform_bits scale_b, output int unsigned flags);

  import "DPI-C" fpconform_check_convert = function string fpconform_check_known_convert(
    input chandle instruction, input int unsigned x, input int unsigned random, input int unsigned result,
    input int unsigned flags);
  import "DPI-C" fpconform_check_elementwise = function string fpconform_check_known_elementwise(
    input chandle instruction, input int unsigned a, input int unsigned b, input int unsigned c,
    input int unsigned result, input int unsigned flags);
  import "DPI-C" fpconform_check_dot = function string fpconform_check_known_dot(
    input chandle instruction, input fpconform_bits a, input fpconform_bits b, input int unsigned c,
    input int unsigned result, input int unsigned flags);
  import "DPI-C" fpconform_check_scaled_dot = function string fpconform_check_known_scaled_dot(
    input chandle instruction, input fpconform_bits a, input fpconform_bits b, input int unsigned c,
    input fpconform_bits scale_a, input fpconform_bits scale_b, input int unsigned result, input int unsigned flags);

  // Each check returns "" if the design's result and flags are right, and otherwise says what is wrong. The DPI
  // would turn an x or a z into 0, which may be just the right bit, so those are caught here.
  localparam string FPCONFORM_UNKNOWN = "an operand, the result or the flags have an x or a z";

  function automatic string fpconform_check_convert(
    chandle instruction, logic [31:0] x, logic [31:0] random, logic [31:0] result, logic [31:0] flags);
    if ($isunknown({x, random, result, flags})) return FPCONFORM_UNKNOWN;
    return fpconform_check_known_convert(instruction, x, random, result, flags);
  endfunction

  function automatic string fpconform_check_elementwise(
    chandle instruction, logic [31:0] a, logic [31:0] b, logic [31:0] c, logic [31:0] result, logic [31:0] flags);
    if ($isunknown({a, b, c, result, flags})) return FPCONFORM_UNKNOWN;
    return fpconform_check_known_elementwise(instruction, a, b, c, result, flags);
  endfunction

  function automatic string fpconform_check_dot(
    chandle instruction, fpconform_vector a, fpconform_vector b, logic [31:0] c, logic [31:0] result,
    logic [31:0] flags);
    if ($isunknown({a, b, c, result, flags})) return FPCONFORM_UNKNOWN;
    return fpconform_check_known_dot(instruction, a, b, c, result, flags);
  endfunction

  function automatic string fpconform_check_scaled_dot(
    chandle instruction, fpconform_vector a, fpconform_vector b, logic [31:0] c, fpconform_vector scale_a,
    fpconform_vector scale_b, logic [31:0] result, logic [31:0] flags);
    if ($isunknown({a, b, c, scale_a, scale_b, result, flags})) return FPCONFORM_UNKNOWN;
    return fpconform_check_known_scaled_dot(instruction, a, b, c, scale_a, scale_b, result, flags);
  endfunction

endpackage
