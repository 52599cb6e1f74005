#pragma once

#include <functional>
#include <string>
#include <vector>

#include "framework/text.h"

namespace fpconform {

// Returns a text for each item. `describe` is a function or a member.
template <class Range, class Describe>
std::vector<std::string> texts_of(const Range& items, Describe describe) {
  std::vector<std::string> texts;
  texts.reserve(std::size(items));
  for (const auto& item : items) texts.emplace_back(std::invoke(describe, item));
  return texts;
}

// Returns each key and its value as one text, such as "KEY=VALUE".
template <class Pairs>
std::vector<std::string> pair_texts(const Pairs& pairs, const char* between) {
  return texts_of(pairs, [&](const auto& pair) { return pair.first + between + pair.second; });
}

// Appends each item that the list does not hold yet.
template <class Item>
void add_new(std::vector<Item>& list, const std::vector<Item>& items) {
  for (const Item& item : items) {
    if (!contains(list, item)) list.push_back(item);
  }
}

}  // namespace fpconform
