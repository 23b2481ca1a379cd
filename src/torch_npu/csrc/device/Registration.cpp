#include "Registration.h"

#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include <unordered_map>
#include <unordered_set>

#include "Composites.h"
#include "Forward.h"
#include "Relabel.h"
#include "Screen.h"
#include "TensorOps.h"

namespace npu {
namespace {

using c10::DispatchKey;

// The kinds of tensor. Each has a dispatch key for every device.
constexpr DispatchKey kKinds[] = {
    DispatchKey::Dense, DispatchKey::Sparse, DispatchKey::SparseCsr, DispatchKey::Quantized,
    DispatchKey::NestedTensor};

// They read no element, so the CPU's kernel serves the npu tensor as it is.
const std::unordered_set<std::string> kMetadataOnly = {
    "aten::as_strided",
    "aten::view",
    "aten::_reshape_alias",
    "aten::unfold",
    "aten::view_as_real",
    "aten::view_as_complex",
    "aten::is_set_to",
    "aten::set_.source_Tensor",
    "aten::set_.source_Storage",
    "aten::_nnz",
    "aten::sparse_dim",
    "aten::dense_dim",
    "aten::is_coalesced",
    "aten::_coalesced_",
    "aten::_indices",
    "aten::_values",
    "aten::indices",
    "aten::values",
    "aten::_nested_tensor_size",
    "aten::_nested_tensor_strides",
    "aten::_nested_tensor_storage_offsets",
    "aten::_nested_view_from_buffer",
};

// Composites that pick a kernel by device name, and would pick none for npu.
const std::unordered_set<std::string> kForwardedWhole = {
    "aten::_convolution",
    "aten::convolution_backward",
    "aten::copy_",
    "aten::binary_cross_entropy_with_logits", // so that it is widened as a whole
};

const std::unordered_map<std::string, std::vector<std::string>> kAnyDevice = {
    {"aten::copy_", {"self", "src"}},
    {"aten::copy_sparse_to_sparse_", {"self", "src"}},
    {"aten::_nested_from_padded", {"cpu_nested_shape_example"}},
    {"aten::_ctc_loss", {"targets", "input_lengths", "target_lengths"}},
    {"aten::_ctc_loss_backward", {"targets", "input_lengths", "target_lengths"}},
    {"aten::_foreach_addcdiv", {"scalars"}},
    {"aten::_foreach_addcdiv_", {"scalars"}},
    {"aten::_foreach_addcmul", {"scalars"}},
    {"aten::_foreach_addcmul_", {"scalars"}},
    {"aten::_foreach_copy_", {"self", "src"}},
};

void run_cpu_kernel(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet keys,
    torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(key_for(kind_of(keys), c10::kCPU)), stack);
}

void register_kind(DispatchKey kind, const Overrides& overrides) {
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
    if (kMetadataOnly.count(name) && op->hasKernelForDispatchKey(key_for(kind, c10::kCPU))) {
      aten.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&run_cpu_kernel>());
    } else if (
        op->hasKernelForDispatchKey(key_for(kind, config.backing)) || kForwardedWhole.count(name)) {
      // The fallback would not do: a composite kernel, which many of these have too, outranks it.
      const auto exempt = kAnyDevice.find(op_name.name);
      aten.impl(
          name.c_str(),
          exempt == kAnyDevice.end() ? forwarding_kernel(*op) : forwarding_kernel(*op, exempt->second));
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

void register_aten(const std::vector<std::string>& overridden) {
  Overrides overrides{
      new_library("aten", DispatchKey::PrivateUse1),
      new_library("aten", DispatchKey::AutogradPrivateUse1),
      {overridden.begin(), overridden.end()}};
  register_tensor_ops(overrides);
  register_composites(overrides);
  for (const DispatchKey kind : kKinds) {
    register_kind(kind, overrides);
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
