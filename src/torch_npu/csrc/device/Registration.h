// Decides how each operator reaches the backing device.
#pragma once

#include <string>
#include <vector>

namespace npu {

// Registers every ATen operator but those in `overridden`, which Python implements.
void register_aten(const std::vector<std::string>& overridden);

// Forwards one operator of the `npu` library. Without a gradient, backward through it raises.
void register_npu_operator(
    const std::string& name,
    const std::vector<std::string>& any_device,
    bool has_gradient);

} // namespace npu
