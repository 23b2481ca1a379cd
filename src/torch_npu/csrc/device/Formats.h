// Carries a storage's format through copies and checkpoints. The rules are in _formats.py.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <unordered_map>

namespace npu {

// What PyTorch pickles beside a tensor, for the device's own use.
using TensorMetadata = std::unordered_map<std::string, bool>;
using MetadataHook = std::function<void(const at::Tensor&, TensorMetadata&)>;

// `describe` is asked only about tensors that were cast.
void register_formats(MetadataHook describe, MetadataHook restore);

} // namespace npu
