// Stands for a design that you already have: f16 to E5M2, to nearest-even, without saturation.
module f16_to_e5m2(input [15:0] x, output [7:0] out);
  wire is_nan = &x[14:10] && |x[9:0];
`ifdef PLANT_BUG
  wire away = x[7];
`else
  wire away = x[7] && (x[8] || |x[6:0]);
`endif
  assign out = is_nan ? 8'h7f : x[15:8] + away;
endmodule

module bench;
  reg [15:0] inputs[0:65535];
  reg [7:0] outputs[0:65535];
  reg [15:0] x;
  wire [7:0] out;
  integer i;

  f16_to_e5m2 design_under_test(x, out);

  initial begin
    $readmemh("x.hex", inputs);
    for (i = 0; i < 65536; i = i + 1) begin
      x = inputs[i];
      #1 outputs[i] = out;
    end
    $writememh("out.hex", outputs);
  end
endmodule
