#include "Relabel.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/quantized/QTensorImpl.h>

#include "Allocator.h"
#include "Sparse.h"

namespace npu {
namespace {

at::Tensor view_like(c10::Storage storage, c10::DispatchKey dense_key, const at::Tensor& like) {
  using c10::DispatchKey;
  using at::detail::make_tensor;
  constexpr c10::DispatchKeySet kInherited(
      {DispatchKey::Conjugate, DispatchKey::Negative, DispatchKey::ZeroTensor,
       DispatchKey::AutogradNestedTensor});
  const auto inherited = like.key_set() & kInherited;
  const c10::DeviceType device = storage.device_type();
  if (like.is_nested()) {
    const auto* nested = at::native::get_nested_tensor_impl(like);
    return make_tensor<at::native::NestedTensorImpl>(
        std::move(storage), inherited.add(key_for(DispatchKey::NestedTensor, device)), like.dtype(),
        nested->get_nested_sizes(), nested->get_nested_strides(), nested->get_storage_offsets());
  }
  // The quantizer is shared, so its scales stay backing tensors.
  at::Tensor view = like.is_quantized()
      ? make_tensor<at::QTensorImpl>(
            std::move(storage), inherited.add(key_for(DispatchKey::Quantized, device)),
            like.dtype(), like.quantizer())
      : make_tensor<c10::TensorImpl>(std::move(storage), inherited.add(dense_key), like.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(
      like.sizes(), like.strides(), like.storage_offset());
  return view;
}

} // namespace

at::Tensor to_backing(const at::Tensor& tensor) {
  if (is_sparse(tensor)) {
    return relabel_sparse(tensor, backing_device(tensor.get_device()), [](const auto& part) {
      return to_backing(part);
    });
  }
  auto twin = view_like(backing_storage(tensor.storage()), backing_key(), tensor);
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
    twin.unsafeGetTensorImpl()->set_wrapped_number(true);
  }
  return twin;
}

at::Tensor npu_view(c10::Storage storage, const at::Tensor& like) {
  return view_like(std::move(storage), c10::DispatchKey::PrivateUse1, like);
}

at::Tensor to_npu(const at::Tensor& tensor, c10::DeviceIndex device) {
  if (is_sparse(tensor)) {
    return relabel_sparse(
        tensor, {kNpu, device}, [&](const auto& part) { return to_npu(part, device); });
  }
  const c10::Storage& backing = tensor.storage();
  check_capacity(device, backing.nbytes());
  c10::Storage storage(
      c10::Storage::use_byte_size_t(),
      backing.nbytes(),
      label(backing, device, format_for_rank(tensor.dim())),
      allocator(),
      /*resizable=*/true);
  return npu_view(std::move(storage), tensor);
}

void follow_twin(const at::Tensor& tensor, const at::Tensor& twin) {
  const c10::Storage& storage = tensor.storage();
  const c10::Storage& backing = twin.storage();
  if (storage.data() != backing.data() || storage.nbytes() != backing.nbytes()) {
    // No capacity check: the old bytes are gone, so failing would leave dangling views.
    storage.set_data_ptr_noswap(label(backing, tensor.get_device(), format_for_rank(twin.dim())));
    storage.set_nbytes(backing.nbytes());
  }
  if (tensor.is_nested()) {
    return;
  }
  if (tensor.is_quantized()) {
    at::set_quantizer_(tensor, twin.quantizer());
  }
  if (tensor.sizes() != twin.sizes() || tensor.strides() != twin.strides() ||
      tensor.storage_offset() != twin.storage_offset()) {
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(
        twin.sizes(), twin.strides(), twin.storage_offset());
  }
}

} // namespace npu
