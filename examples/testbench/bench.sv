// A testbench that asks fpconform about each result, through the DPI. Run it with +unit=dot4.toml.
module bench;
  import fpconform_pkg::*;

  logic [3:0][7:0] a, b;
  logic [15:0] c, result;
  logic [4:0] flags;

  dot4 design_under_test (.*);

  // Returns a random f16 whose exponent's field lies near `field`, so that terms overlap and cancel.
  function automatic logic [15:0] near(int field, int spread);
    return {1'($urandom), 5'(field + $urandom_range(spread)), 10'($urandom)};
  endfunction

  initial begin
    automatic int wrong = 0;
    string unit, fault;
    chandle dot;
    if (!$value$plusargs("unit=%s", unit)) $fatal(1, "name the declaration, as in +unit=dot4.toml");
    dot = fpconform_open("matmul/e5m2-e5m2-f16", {"declare=\"", unit, "\""});
    if (dot == null) $fatal(1, "%s", fpconform_error());

    repeat (200_000) begin
      automatic int field = $urandom_range(24), spread = 1 << $urandom_range(5);
      for (int k = 0; k < 4; k++) begin
        a[k] = 8'(near(field, spread) >> 8);
        b[k] = 8'(near(field, spread) >> 8);
      end
      c = near(field < 8 ? 0 : 2 * field - 15, spread);
      #1;
      fault = fpconform_check_dot(dot, fpconform_vector'(a), fpconform_vector'(b), 32'(c), 32'(result), 32'(flags));
      if (fault != "") begin
        if (wrong < 3) $display("a=%h b=%h c=%h: %s", a, b, c, fault);
        wrong++;
      end
    end
    fpconform_close(dot);
    if (wrong != 0) $fatal(1, "%0d results are wrong", wrong);
    $display("every result and every flag is right");
    $finish;
  end
endmodule
