// Generators with the ranges of rocKE's gfx1250 test. Every element is filled, and the sums stay exact in
// any unit that keeps 13 bits inside a scale block and f32 between blocks.

#include "cases/matmul/generators.h"

namespace fpconform {
namespace {

void fill_elements(MatmulDraft& draft, Random& random, double unit, int64_t first_k, int64_t end_k) {
  for (DraftOperand* operand : {&draft.a(), &draft.b()}) {
    for (int64_t row = 0; row < operand->rows(); ++row) {
      for (int64_t k = first_k; k < end_k; ++k) operand->set(row, k, unit * random.between(-4, 4));
    }
  }
}

void fill_scale_bytes(const DraftOperand& operand, Random& random) {
  for (int64_t i = 0; i < operand.scales()->size(); ++i)
    operand.scales()->set_code(i, static_cast<Code>(random.between(125, 130)));
}

}  // namespace

void rocke_neutral(MatmulDraft& draft, const Draw& draw) {
  fill_elements(draft, draw.random, 0.25, 0, draft.a().depth());
}

void rocke_a_only(MatmulDraft& draft, const Draw& draw) {
  rocke_neutral(draft, draw);
  fill_scale_bytes(draft.a(), draw.random);
}

void rocke_b_only(MatmulDraft& draft, const Draw& draw) {
  rocke_neutral(draft, draw);
  fill_scale_bytes(draft.b(), draw.random);
}

void rocke_mixed(MatmulDraft& draft, const Draw& draw) {
  rocke_a_only(draft, draw);
  fill_scale_bytes(draft.b(), draw.random);
}

void rocke_group(MatmulDraft& draft, const Draw& draw) {
  const int64_t width = draft.a().block().columns;
  fill_elements(draft, draw.random, 0.25, draw.part * width, (draw.part + 1) * width);
  fill_scale_bytes(draft.a(), draw.random);
  fill_scale_bytes(draft.b(), draw.random);
}

void rocke_software_scales(MatmulDraft& draft, const Draw& draw) {
  fill_elements(draft, draw.random, 0.5, 0, draft.a().depth());
  for (Tensor* scales : {draft.a().scales(), draft.b().scales()}) {
    store_each(*scales, [&] { return 0.5 + draw.random.uniform(); });
  }
}

}  // namespace fpconform
