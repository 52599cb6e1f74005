#include "framework/execution/worker_protocol.h"

#include <fmt/format.h>

#include <charconv>
#include <nlohmann/json.hpp>

namespace fpconform {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reply, outcome, properties)

namespace {

// A request is a line of numbers. A text or a list is its length and then its elements. As JSON, it took
// longer to write and to read than a small kernel takes to run.
template <class Pass, class Value>
void pass_fields(Pass& pass, Value& value) {
  using Type = std::remove_const_t<Value>;
  const auto each = [&](auto&... fields) { (pass_fields(pass, fields), ...); };
  if constexpr (std::is_same_v<Type, Request>) {
    each(value.kind, value.module.path, value.module.argument, value.module.device, value.memory.bytes,
         value.memory.key, value.launch.op, value.launch.attributes, value.launch.tensors);
  } else if constexpr (std::is_same_v<Type, Placement>) {
    each(value.name, value.format, value.is_output, value.shape, value.strides, value.offset, value.bytes,
         value.data_offset);
  } else if constexpr (std::is_same_v<Type, Properties::value_type>) {
    each(value.first, value.second);
  } else if constexpr (std::is_class_v<Type>) {
    std::conditional_t<std::is_const_v<Value>, const size_t, size_t> length = value.size();
    pass(length);
    if constexpr (!std::is_const_v<Value>) value.resize(length);
    for (auto& element : value) each(element);
  } else {
    pass(value);
  }
}

}  // namespace

std::string to_line(const Request& request) {
  fmt::memory_buffer line;
  auto write = [&](auto number) {
    const fmt::format_int digits(static_cast<int64_t>(number));
    line.append(digits.data(), digits.data() + digits.size());
    line.push_back(' ');
  };
  pass_fields(write, request);
  line.push_back('\n');
  return fmt::to_string(line);
}

std::string to_line(const Reply& reply) {
  return nlohmann::json(reply).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

Request parse_request(const std::string& line) {
  auto read = [next = line.data(), end = line.data() + line.size()]<class Number>(Number& number) mutable {
    int64_t value = 0;
    const auto [after, error] = std::from_chars(next, end, value);
    if (error != std::errc() || after == end) throw std::runtime_error("the worker got a garbled request");
    number = static_cast<Number>(value);
    next = after + 1;
  };
  Request request;
  pass_fields(read, request);
  return request;
}

std::optional<Reply> parse_reply(const std::string& line) {
  try {
    return nlohmann::json::parse(line).get<Reply>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace fpconform
