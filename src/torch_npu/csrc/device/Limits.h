// The screen in front of the chip's rules. The rules are Python, so only unusual calls reach them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>
#include <vector>

namespace npu {

// Throws if the chip refuses the call. Returns true if the chip would cast to float32 instead.
using Judge = std::function<bool(const c10::OperatorHandle&, c10::ArrayRef<c10::IValue>)>;

// From now on `judge` sees calls with npu tensors of these dtypes or of more than 8 dimensions,
// and casts to float64 or to channels-last. The caller keeps it alive for good. Null sees nothing.
void set_judge(const Judge* judge, const std::vector<at::ScalarType>& dtypes);

void screen(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

} // namespace npu
