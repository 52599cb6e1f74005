#pragma once

// What the backends in this tree share beyond the public wrapper.

#include <algorithm>
#include <array>

#include "fpconform/kernel.h"

namespace fpconform::backend {

// The place of an elementwise operation in this list, which the backends' enumerations follow.
inline std::optional<size_t> find_elementwise(std::string_view op) {
  static constexpr std::array<std::string_view, 17> kNames{
      "add", "sub",  "mul", "div",  "sqrt", "fma",      "min",       "max",  "neg",
      "abs", "relu", "exp", "tanh", "silu", "gelu-erf", "gelu-tanh", "rsqrt"};
  const auto* const found = std::ranges::find(kNames, op);
  return found == kNames.end() ? std::nullopt : std::optional<size_t>(found - kNames.begin());
}

// For a backend that has one device, which is `what`.
inline void require_only_device(int32_t device, const std::string& what, const Reply& reply) {
  reply.add("devices", "1");
  if (device != 0)
    throw Unavailable("there is no device " + std::to_string(device) + ": " + what + " is device 0");
}

// For a kernel that gets a repacked copy of some tensor, so that what it does around that goes unseen.
inline void works_on_copies(const Reply& reply) { reply.add("unchecked", "guard-zones,inputs-unchanged"); }

// For a board's 16 bytes of UUID.
inline void name_board(std::span<const std::byte> uuid, const Reply& reply) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const std::byte byte : uuid)
    text += {kDigits[std::to_integer<size_t>(byte >> 4)], kDigits[std::to_integer<size_t>(byte) % 16]};
  reply.add("board", text);
}

// For a kernel that is too slow, or needs too much memory, for the shapes of real layers.
inline void decline_if_large(const Call& call, const std::string& kernel) {
  if (call.op() != "matmul") return;
  const TensorView out = call.tensor("out");
  if (out.rows() * out.columns() * call.tensor("a").columns() > int64_t{1} << 30)
    throw Unsupported(kernel + " takes matmuls of up to 2^30 products");
}

// For a backend whose device is there, but not its compiler or library. It opens all the same and then throws
// this for each problem, so that the results count against the target.
template <class Prepare>
std::exception_ptr refusal_of(const Reply& reply, Prepare prepare) {
  const auto noted = [&](const std::exception& reason) {
    reply.add("note", std::string("Nothing can run: ") + reason.what());
    return std::current_exception();
  };
  try {
    prepare();
    return nullptr;
  } catch (const Unsupported& reason) {
    return noted(reason);
  } catch (const Unavailable& reason) {
    return noted(reason);
  }
}

}  // namespace fpconform::backend
