#include "Registration.h"

#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include "Composites.h"
#include "Forward.h"
#include "Relabel.h"
#include "Screen.h"
#include "TensorOps.h"
#include "TorchVersions.h"

namespace npu {
namespace {

using c10::DispatchKey;

// The kinds of tensor. Each has a dispatch key for every device.
constexpr DispatchKey kKinds[] = {
    DispatchKey::Dense, DispatchKey::Sparse, DispatchKey::SparseCsr, DispatchKey::Quantized,
    DispatchKey::NestedTensor};

void run_cpu_kernel(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet keys,
    torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(key_for(kind_of(keys), c10::kCPU)), stack);
}

void register_kind(DispatchKey kind, const Overrides& overrides, const ByOperator& any_device) {
  const DispatchKey key = key_for(kind, kNpu);
  torch::Library& aten = new_library("aten", key);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& op_name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(op_name);
    if (!op || op_name.getNamespace() != "aten" || op->hasKernelForDispatchKey(key)) {
      continue;
    }
    const std::string name = c10::toString(op_name);
    if (kind == DispatchKey::Dense && overrides.names.count(name)) {
      continue;
    }
    if (has_trait(op_name, "metadata_only") &&
        op->hasKernelForDispatchKey(key_for(kind, c10::kCPU))) {
      aten.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&run_cpu_kernel>());
    } else if (
        op->hasKernelForDispatchKey(key_for(kind, config.backing)) ||
        has_trait(op_name, "forwarded_whole")) {
      // The fallback would not do: a composite kernel, which many of these have too, outranks it.
      const auto exempt = any_device.find(name);
      aten.impl(
          name.c_str(),
          exempt == any_device.end() ? forwarding_kernel(*op) : forwarding_kernel(*op, exempt->second));
      if (kind == DispatchKey::Dense) {
        note_forwarded(op_name);
      }
    }
  }
  new_library("_", key).fallback(torch::CppFunction::makeFromBoxedFunction<&forward>());
}

bool wants_derivative(const c10::IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    return tensor.defined() &&
        ((tensor.requires_grad() && c10::GradMode::is_enabled()) || tensor._fw_grad(0).defined());
  }
  return value.isTensorList() && std::ranges::any_of(value.toListRef(), wants_derivative);
}

// Gradients are Python's job, under the AutogradOther key. Inference should not pay for the trip.
void skip_autograd_if_unneeded(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet keys,
    torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  if (std::ranges::any_of(arguments, wants_derivative)) {
    return op.callBoxedForDispatchKey(DispatchKey::AutogradOther, *stack);
  }
  const at::AutoDispatchBelowAutograd below;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

} // namespace

torch::Library& new_library(const char* name_space, DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, name_space, key, __FILE__, __LINE__);
}

void register_aten(const std::vector<std::string>& overridden, const ByOperator& any_device) {
  Overrides overrides{
      new_library("aten", DispatchKey::PrivateUse1),
      new_library("aten", DispatchKey::AutogradPrivateUse1),
      {overridden.begin(), overridden.end()}};
  compat::ensure_autograd_fallback();
  register_tensor_ops(overrides);
  register_composites(overrides);
  for (const DispatchKey kind : kKinds) {
    register_kind(kind, overrides, any_device);
  }
}

void register_npu_operator(
    const std::string& name,
    const std::vector<std::string>& any_device,
    bool has_gradient) {
  static torch::Library& kernels = new_library("npu", DispatchKey::PrivateUse1);
  static torch::Library& autograd = new_library("npu", DispatchKey::AutogradPrivateUse1);
  const auto op = c10::Dispatcher::singleton().findSchema(torch::jit::parseName("npu::" + name));
  TORCH_CHECK(op, "npu::", name, " has not been defined");
  kernels.impl(name.c_str(), forwarding_kernel(*op, any_device));
  note_forwarded(op->operator_name());
  autograd.impl(
      name.c_str(),
      has_gradient ? torch::CppFunction::makeFromBoxedFunction<&skip_autograd_if_unneeded>()
                   : torch::autograd::autogradNotImplementedFallback());
}

} // namespace npu
