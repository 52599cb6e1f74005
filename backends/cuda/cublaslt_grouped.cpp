#include "backends/cuda/cublaslt_grouped.h"

namespace fpconform::cuda {
namespace {

// Returns a group's scales, from a matrix with a row of scales for each of its rows or with one scale.
blas::Bytes scales_of_rows(const backend::TensorView& scales, const Group& group, blas::ScaleLayout layout) {
  const int64_t item = group.item % scales.matrices();
  if (layout == blas::ScaleLayout::scalar) return blas::pack_scales(scales, item, layout);
  const fpconform_tensor part{.format = scales.raw().format,
                              .rank = 2,
                              .shape = {group.rows, scales.columns()},
                              .strides = {scales.row_stride(), 1},
                              .data = scales.at((item * scales.matrix_rows()) + group.first_row)};
  return blas::pack_scales(backend::TensorView(part), 0, layout);
}

blas::Matrix as_groups(const blas::Matrix& whole, const std::vector<Group>& groups, blas::Uploads& uploads) {
  std::vector<std::byte*> addresses;
  std::vector<int32_t> rows;
  int64_t total = 0;
  for (const Group& group : groups) {
    addresses.push_back(whole.from(group.item, group.first_row).data);
    rows.push_back(static_cast<int32_t>(group.rows));
    total += group.rows;
  }
  const auto for_all = [&](int64_t size) {
    return blas::bytes_of(std::vector(groups.size(), static_cast<int32_t>(size)));
  };
  const std::vector<std::byte*> arrays = uploads.add_each(
      {blas::bytes_of(addresses), blas::bytes_of(rows), for_all(whole.columns), for_all(whole.row_stride)});
  blas::Matrix matrix = whole;
  matrix.rows = std::max<int64_t>(total / std::ssize(groups), 1);
  matrix.data = arrays[0];
  matrix.groups = {arrays[1], arrays[2], arrays[3]};
  return matrix;
}

std::byte* upload_with_addresses(const std::vector<blas::Bytes>& pieces, blas::Uploads& uploads) {
  return uploads.add(blas::bytes_of(uploads.add_each(pieces)));
}

void set_alphas(const backend::TensorView& alpha, blas::Gemm& gemm, blas::Uploads& uploads) {
  gemm.alpha = *alpha.data<const float>();
  if (alpha.columns() == 1) return;
  std::vector<blas::Bytes> alphas(static_cast<size_t>(gemm.items));
  for (int64_t group = 0; group < gemm.items; ++group)
    alphas[group].assign(alpha.at(0, group), alpha.at(0, group + 1));
  gemm.alphas = upload_with_addresses(alphas, uploads);
  gemm.betas = upload_with_addresses(std::vector(alphas.size(), blas::Bytes(sizeof(float))), uploads);
}

}  // namespace

std::vector<Group> groups_of(const backend::Call& call) {
  const std::optional<backend::TensorView> counts = call.find("counts");
  const backend::TensorView numbers = counts ? *counts : call.tensor("offsets");
  std::vector<Group> groups;
  int64_t previous = 0;
  for (const int64_t number :
       std::span(numbers.data<const int32_t>(), static_cast<size_t>(numbers.columns()))) {
    groups.push_back(counts ? Group{std::ssize(groups), 0, number} : Group{0, previous, number - previous});
    previous = number;
  }
  return groups;
}

blas::Statement state_grouped(const backend::Call& call, const blas::Scaling& scaling,
                              blas::Operands& operands) {
  const std::vector<Group> groups = groups_of(call);
  const backend::TensorView scale_b = call.tensor("scale_b");
  std::vector<Group> experts;
  std::vector<blas::Bytes> scales_a;
  std::vector<blas::Bytes> scales_b;
  for (const Group& group : groups) {
    const int64_t expert = std::ssize(experts);
    experts.push_back({expert, 0, call.tensor("b").matrix_rows()});
    scales_a.push_back(scales_of_rows(call.tensor("scale_a"), group, scaling.a));
    scales_b.push_back(blas::pack_scales(scale_b, expert % scale_b.matrices(), scaling.b));
  }
  blas::Uploads& uploads = operands.copies();
  const blas::Matrix out = as_groups(operands.matrix("out"), groups, uploads);
  blas::Gemm gemm{.a = as_groups(operands.matrix("a"), groups, uploads),
                  .b = as_groups(operands.matrix("b"), experts, uploads),
                  .c = out,
                  .out = out,
                  .items = std::ssize(groups),
                  .scale_a = upload_with_addresses(scales_a, uploads),
                  .scale_b = upload_with_addresses(scales_b, uploads)};
  if (const std::optional alpha = call.find("alpha")) set_alphas(*alpha, gemm, uploads);
  return {scaling, "", {gemm}, call.find("counts") ? "-masked" : ""};
}

}  // namespace fpconform::cuda
