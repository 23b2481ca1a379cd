// An operator written like torchvision's: it has no float16 kernel, and wants an int64 index.
#include <ATen/Dispatch.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

at::Tensor times_item_size(const at::Tensor& x, const at::Tensor& index) {
  return AT_DISPATCH_FLOATING_TYPES_AND(at::kBFloat16, x.scalar_type(), "times_item_size", [&] {
    return x.select(0, *index.const_data_ptr<int64_t>()).mul(int64_t{sizeof(scalar_t)});
  });
}

TORCH_LIBRARY(outside, library) {
  library.def("times_item_size(Tensor x, Tensor index) -> Tensor");
  library.impl("times_item_size", c10::DispatchKey::CPU, times_item_size);
}
