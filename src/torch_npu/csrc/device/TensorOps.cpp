#include "TensorOps.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/native/Resize.h>
#include <ATen/native/TensorFactories.h>

#include "Allocator.h"
#include "Relabel.h"

namespace npu {
namespace {

using at::Tensor;

constexpr c10::DispatchKeySet kNpuKeys(c10::DispatchKey::PrivateUse1);

template <typename Make>
Tensor new_tensor(std::optional<c10::Device> device, std::optional<bool> pin_memory, Make&& make) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  const c10::DeviceGuard guard(device.value_or(kNpu));
  Tensor tensor = make();
  find_allocation(tensor.storage().data_ptr())->format = format_for_rank(tensor.dim());
  if (at::globalContext().deterministicAlgorithms() &&
      at::globalContext().deterministicFillUninitializedMemory()) {
    at::native::fill_empty_deterministic_(tensor);
  }
  return tensor;
}

Tensor empty(
    at::IntArrayRef size,
    std::optional<at::ScalarType> dtype,
    std::optional<at::Layout> /*layout*/,
    std::optional<c10::Device> device,
    std::optional<bool> pin_memory,
    std::optional<at::MemoryFormat> memory_format) {
  return new_tensor(device, pin_memory, [&] {
    return at::detail::empty_generic(
        size, allocator(), kNpuKeys, c10::dtype_or_default(dtype), memory_format);
  });
}

Tensor empty_strided(
    at::IntArrayRef size,
    at::IntArrayRef stride,
    std::optional<at::ScalarType> dtype,
    std::optional<at::Layout> /*layout*/,
    std::optional<c10::Device> device,
    std::optional<bool> pin_memory) {
  return new_tensor(device, pin_memory, [&] {
    return at::detail::empty_strided_generic(
        size, stride, allocator(), kNpuKeys, c10::dtype_or_default(dtype));
  });
}

Tensor& set_storage(
    Tensor& self,
    c10::Storage storage,
    int64_t offset,
    at::IntArrayRef size,
    at::IntArrayRef stride) {
  TORCH_CHECK(
      storage.device() == self.device(),
      "Attempted to set the storage of a tensor on device \"", self.device(),
      "\" to a storage on different device \"", storage.device(), "\".");
  // The backing kernel checks the geometry, and grows the storage if it has to.
  Tensor twin = to_backing(self);
  const BackingScope scope(self.get_device());
  twin.set_(backing_storage(storage), offset, size, stride);
  self.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  follow_twin(self, twin);
  return self;
}

Tensor& set_empty(Tensor& self) {
  return set_storage(self, self.new_empty({0}).storage(), 0, {0}, {1});
}

void record_stream(Tensor& self, c10::Stream stream) {
  allocator()->recordStream(self.storage().data_ptr(), stream);
}

// PyTorch's CPU fallback writes its results back through this.
Tensor copy_from_and_resize(const Tensor& source, const Tensor& destination) {
  return destination.resize_(source.sizes()).copy_(source);
}

// Module.to() keeps a parameter's identity, and so tied weights and optimizers, only where this
// holds. PyTorch's own answer leaves PrivateUse1 out of its list of dense backends.
bool has_compatible_shallow_copy_type(const Tensor& self, const Tensor& from) {
  const auto is_dense = [](const Tensor& tensor) {
    return tensor.key_set().has_any(c10::DispatchKeySet(c10::DispatchKey::Dense)) &&
        (tensor.is_cpu() || tensor.is_cuda() || on_npu(tensor));
  };
  return (is_dense(self) && is_dense(from)) || self.key_set() == from.key_set();
}

} // namespace

void register_tensor_ops(Overrides& overrides) {
  overrides.add("aten::empty.memory_format", TORCH_FN(empty));
  overrides.add("aten::empty_strided", TORCH_FN(empty_strided));
  overrides.add("aten::set_", TORCH_FN(set_empty));
  overrides.add("aten::set_.source_Storage_storage_offset", TORCH_FN(set_storage));
  overrides.add("aten::record_stream", TORCH_FN(record_stream));
  overrides.add("aten::_copy_from_and_resize", TORCH_FN(copy_from_and_resize));
  overrides.add(
      "aten::_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_shallow_copy_type));

  new_library("aten", c10::DispatchKey::QuantizedPrivateUse1)
      .impl("aten::set_.source_Storage_storage_offset", TORCH_FN(set_storage));
}

} // namespace npu
