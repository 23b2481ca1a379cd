#include "Formats.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "Allocator.h"
#include "Relabel.h"
#include "TorchVersions.h"

namespace npu {
namespace {

Allocation* allocation_behind(const at::Tensor& tensor) {
  return on_npu(tensor) && tensor.has_storage() ? find_allocation(tensor.storage().data_ptr())
                                                : nullptr;
}

bool is_internal(int64_t format) {
  return format > kND && format != kNCDHW;
}

// For clone and empty_like: a result with the shape that was cast inherits an internal format.
void keep_format(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const at::Tensor source = torch::jit::last(*stack, op.schema().arguments().size())[0].toTensor();
  // Neither has a CPU kernel, so this reaches the one that serves every device.
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  const Allocation* from = allocation_behind(source);
  if (from && is_internal(from->format) && from->cast_shape == source.sizes().vec()) {
    if (Allocation* to = allocation_behind(stack->back().toTensor())) {
      to->format = from->format;
      to->cast_shape = from->cast_shape;
    }
  }
}

} // namespace

void register_formats(MetadataHook describe, MetadataHook restore) {
  static auto& aten = *new torch::Library(
      torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  for (const char* name : {"aten::clone", "aten::empty_like"}) {
    aten.impl(name, torch::CppFunction::makeFromBoxedFunction<&keep_format>());
  }
  const auto describe_if_cast = [describe](const at::Tensor& tensor, TensorMetadata& metadata) {
    if (const Allocation* allocation = allocation_behind(tensor);
        allocation && allocation->cast_shape) {
      describe(tensor, metadata);
    }
  };
  compat::register_metadata_hooks<MetadataHook>(describe_if_cast, restore);
}

} // namespace npu
