// A sparse tensor has no memory of its own: it is relabelled by relabelling its indices and values.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

namespace npu {

using RelabelPart = c10::function_ref<at::Tensor(const at::Tensor&)>;

// In any of the sparse layouts.
inline bool is_sparse(const at::Tensor& tensor) {
  return tensor.key_set().has_any(c10::sparse_ks | c10::sparse_csr_ks);
}

// A tensor like `sparse` on `device`, where `relabel` must put the parts.
at::Tensor relabel_sparse(const at::Tensor& sparse, c10::Device device, RelabelPart relabel);

// Gives `target` the shape of `source`, and its relabelled parts.
void assign_sparse(const at::Tensor& target, const at::Tensor& source, RelabelPart relabel);

} // namespace npu
