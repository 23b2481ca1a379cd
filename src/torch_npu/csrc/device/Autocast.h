// torch.autocast("npu"). The lists of operators are in _aten/autocast.py.
#pragma once

#include <string>
#include <vector>

namespace npu {

// Every operator that the lists leave out runs as it is.
void register_autocast(
    const std::vector<std::string>& lower_precision,
    const std::vector<std::string>& float32,
    const std::vector<std::string>& float32_result,
    const std::vector<std::string>& widest);

} // namespace npu
