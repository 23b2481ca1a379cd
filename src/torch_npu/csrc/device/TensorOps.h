// The few ATen operators that must see the npu tensor itself, because they make or rebind one.
#pragma once

#include <torch/library.h>

#include <string>
#include <unordered_set>

namespace npu {

// Returns the names that it registered.
std::unordered_set<std::string> register_tensor_ops(torch::Library& aten);

} // namespace npu
