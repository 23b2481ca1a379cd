// Decides how each operator reaches the backing device.
#pragma once

#include <torch/library.h>

#include <string>
#include <unordered_set>
#include <vector>

#include "Policy.h"

namespace npu {

// Never destroyed, since tensors may outlive it at exit.
torch::Library& new_library(const char* name_space, c10::DispatchKey key);

// The ATen operators that have a kernel of their own for dense npu tensors, and are not forwarded.
struct Overrides {
  torch::Library& kernels;
  torch::Library& autograd;
  std::unordered_set<std::string> names;

  template <typename Function>
  void add(const char* name, Function function) {
    kernels.impl(name, std::move(function));
    names.insert(name);
  }

  // Autograd differentiates what `function` calls.
  template <typename Function>
  void add_composite(const char* name, Function function) {
    add(name, function);
    autograd.impl(name, function);
  }

  template <c10::BoxedKernel::BoxedKernelFunction* function>
  void add_boxed_composite(const char* name) {
    add(name, torch::CppFunction::makeFromBoxedFunction<function>());
    autograd.impl(name, torch::CppFunction::makeFromBoxedFunction<function>());
  }
};

// Registers every ATen operator but those in `overridden`, which Python implements.
void register_aten(const std::vector<std::string>& overridden, const ByOperator& any_device);

// Forwards one operator of the `npu` library. Without a gradient, backward through it raises.
void register_npu_operator(
    const std::string& name,
    const std::vector<std::string>& any_device,
    bool has_gradient);

} // namespace npu
