#include "Registration.h"

#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_ops.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include <unordered_map>
#include <unordered_set>

#include "Forward.h"
#include "Relabel.h"
#include "TensorOps.h"

namespace npu {
namespace {

using c10::DispatchKey;

// They touch only sizes and strides, so the CPU's kernel serves the npu tensor as it is.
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
};

// Composites that pick a kernel by device name, and would pick none for npu.
const std::unordered_set<std::string> kForwardedWhole = {
    "aten::convolution",
    "aten::_convolution",
    "aten::convolution_backward",
    "aten::copy_",
};

const std::unordered_map<std::string, std::vector<std::string>> kAnyDevice = {
    {"aten::copy_", {"self", "src"}},
    {"aten::_ctc_loss", {"targets", "input_lengths", "target_lengths"}},
    {"aten::_ctc_loss_backward", {"targets", "input_lengths", "target_lengths"}},
    {"aten::_foreach_addcdiv", {"scalars"}},
    {"aten::_foreach_addcdiv_", {"scalars"}},
    {"aten::_foreach_addcmul", {"scalars"}},
    {"aten::_foreach_addcmul_", {"scalars"}},
    {"aten::_foreach_copy_", {"self", "src"}},
};

torch::Library& new_library(const char* name_space, DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, name_space, key, __FILE__, __LINE__);
}

void run_cpu_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
}

// scaled_dot_product_attention asks this stub, and without it builds the whole score matrix.
int64_t choose_attention(
    const at::Tensor& query,
    const at::Tensor& key,
    const at::Tensor& value,
    const std::optional<at::Tensor>& mask,
    double dropout,
    bool is_causal,
    std::optional<double> scale,
    bool enable_gqa) {
  // The choice depends on which gradients are wanted, and forwarding would hide that.
  const auto twin = [](const at::Tensor& tensor) {
    return on_npu(tensor) ? to_backing(tensor).set_requires_grad(tensor.requires_grad()) : tensor;
  };
  return at::_ops::_fused_sdp_choice::redispatch(
      c10::DispatchKeySet(backing_key()), twin(query), twin(key), twin(value),
      mask ? std::optional(twin(*mask)) : mask, dropout, is_causal, scale, enable_gqa);
}

} // namespace

void register_aten(const std::vector<std::string>& overridden) {
  torch::Library& aten = new_library("aten", DispatchKey::PrivateUse1);
  std::unordered_set<std::string> taken = register_tensor_ops(aten);
  taken.insert(overridden.begin(), overridden.end());

  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& op_name : dispatcher.getAllOpNames()) {
    const std::string name = c10::toString(op_name);
    const auto op = dispatcher.findSchema(op_name);
    if (!op || op_name.getNamespace() != "aten" || taken.count(name)) {
      continue;
    }
    if (kMetadataOnly.count(name)) {
      aten.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&run_cpu_kernel>());
    } else if (op->hasKernelForDispatchKey(backing_key()) || kForwardedWhole.count(name)) {
      // The fallback would not do: a composite kernel, which many of these have too, outranks it.
      const auto exempt = kAnyDevice.find(op_name.name);
      aten.impl(
          name.c_str(),
          exempt == kAnyDevice.end() ? forwarding_kernel(*op) : forwarding_kernel(*op, exempt->second));
    }
  }
  new_library("_", DispatchKey::PrivateUse1).fallback(forwarding_fallback());
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(&choose_attention);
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
  if (!has_gradient) {
    autograd.impl(name.c_str(), torch::autograd::autogradNotImplementedFallback());
  }
}

} // namespace npu
