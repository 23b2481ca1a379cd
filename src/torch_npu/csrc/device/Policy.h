// What `_aten/policy.py` says about ATen's operators. It explains each trait.
#pragma once

#include <ATen/core/operator_name.h>

#include <algorithm>
#include <string>
#include <unordered_map>
#include <vector>

namespace npu {

// From an overload's name, such as "aten::mm.out", to some words.
using ByOperator = std::unordered_map<std::string, std::vector<std::string>>;

// Written once, before any operator is registered.
inline ByOperator traits;

inline bool has_trait(const c10::OperatorName& name, std::string_view trait) {
  if (name.getNamespace() != "aten") {
    return false;
  }
  const auto& [base, overload] = name;
  const auto found = traits.find(overload.empty() ? base : base + "." + overload);
  return found != traits.end() && std::ranges::count(found->second, trait);
}

} // namespace npu
