// The kernel behind nearly every operator: relabel the arguments, run the backing device's
// kernel, relabel the results.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <functional>
#include <string>
#include <vector>

namespace npu {

// `any_device` names the tensor arguments that need not be on the same device as the others.
torch::CppFunction forwarding_kernel(
    const c10::OperatorHandle& op,
    const std::vector<std::string>& any_device = {});

// Forwards one call of any operator, such as one that was not known when the device started.
void forward(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack);

// While on, a profile shows each backing kernel as a range, named like "npu:0 aten::mm".
void mark_kernels(bool on);

// Sees each forwarded call, on any thread, before it runs. What it throws stops the call.
using Observer = std::function<void(const c10::OperatorHandle&, c10::ArrayRef<c10::IValue>)>;

// The caller keeps `observer` alive for good. Null stops observing.
void set_observer(const Observer* observer);

// Likewise, but sees the results after the call, as backing tensors.
void set_result_observer(const Observer* observer);

} // namespace npu
