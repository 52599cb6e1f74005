#include "files/dump.h"

namespace fpconform {

int element_bytes(std::string_view dtype) {
  if (const Format* format = find_format(dtype)) return format->bytes();
  // Any format of 4 bits may come in pairs.
  const Format* const paired =
      dtype.ends_with("x2") ? find_format(dtype.substr(0, dtype.size() - 2)) : nullptr;
  if (paired != nullptr && paired->bits() == 4) return 1;
  static const std::map<std::string_view, int> others{
      {"u16", 2}, {"i16", 2}, {"i64", 8}, {"f64", 8}, {kBoolean, 1}};
  const auto found = others.find(dtype);
  return found == others.end() ? 0 : found->second;
}

std::string dtype_named(std::string_view name) {
  static const std::map<std::string, std::string> aliases{
      {"float32", "f32"},  {"fp32", "f32"},      {"float", "f32"},        {"single", "f32"},
      {"float16", "f16"},  {"fp16", "f16"},      {"half", "f16"},         {"bfloat16", "bf16"},
      {"float64", "f64"},  {"fp64", "f64"},      {"double", "f64"},       {"fp8", "e4m3"},
      {"mxfp8", "e4m3"},   {"bf8", "e5m2"},      {"fp8fnuz", "e4m3fnuz"}, {"bf8fnuz", "e5m2fnuz"},
      {"fp6", "e2m3"},     {"bf6", "e3m2"},      {"fp4", "e2m1"},         {"f4", "e2m1"},
      {"mxfp4", "e2m1"},   {"nvfp4", "e2m1"},    {"e2m1fnx2", "e2m1x2"},  {"fp4x2", "e2m1x2"},
      {"e8m0fnu", "e8m0"}, {"e5m3fnu", "ue5m3"}, {"uint8", "u8"},         {"int8", "i8"},
      {"s8", "i8"},        {"uint16", "u16"},    {"int16", "i16"},        {"uint32", "u32"},
      {"int32", "i32"},    {"s32", "i32"},       {"int64", "i64"},        {"uint4", "u4"},
      {"int4", "i4"},      {"s4", "i4"},         {"uint4x2", "u4x2"},     {"int4x2", "i4x2"}};
  std::string word = normalized(name.substr(name.rfind('.') + 1));
  std::erase_if(word, [](char letter) { return letter == '_' || letter == '-' || letter == ' '; });
  // Without a suffix, ml_dtypes and MLIR mean the special values of IEEE 754.
  if (word == "float8e3m4" || word == "f8e3m4") word += "ieee";
  for (const std::string_view width :
       {"float8e", "float6e", "float4e", "fp8e", "fp6e", "fp4e", "f8e", "f6e", "f4e"}) {
    if (word.starts_with(width)) word.erase(0, width.size() - 1);
  }
  const auto found = aliases.find(word);
  if (found != aliases.end()) return found->second;
  if (const Format* const format = find_format(word)) return std::string(format->name);
  return element_bytes(word) != 0 ? word : std::string(name);
}

}  // namespace fpconform
