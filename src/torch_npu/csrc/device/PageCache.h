// Keeps freed host memory for the next npu tensor, so that large results do not pay for fresh
// pages on every call. Only allocations made inside a BackingScope use it.
#pragma once

#include <cstddef>

namespace npu::page_cache {

void install();
void release_idle();
size_t idle_bytes();

} // namespace npu::page_cache
