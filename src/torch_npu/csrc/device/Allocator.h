// npu memory: backing memory under an npu label, counted against the chip's capacity.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Storage.h>

namespace npu {

// Ascend's numbers for the formats that a new tensor can have.
enum Format : int64_t { kNCHW = 0, kND = 2, kNCDHW = 30 };

inline Format format_for_rank(int64_t rank) {
  return rank == 4 ? kNCHW : rank == 5 ? kNCDHW : kND;
}

// What an npu DataPtr owns. It holds a whole backing storage, not just its bytes, so that a
// backing kernel sees which of its arguments overlap and can resize an out= argument.
struct Allocation {
  c10::Storage backing;
  c10::DeviceIndex device;
  int64_t counted_bytes;
  int64_t format;
};

c10::DeviceAllocator* allocator();

// Throws OutOfMemoryError unless `bytes` more fit.
void check_capacity(c10::DeviceIndex device, size_t bytes);

c10::DataPtr label(c10::Storage backing, c10::DeviceIndex device, int64_t format);

// Null for memory that came from elsewhere, such as DLPack.
Allocation* find_allocation(const c10::DataPtr& data);

// The same bytes as a backing storage.
c10::Storage backing_storage(const c10::Storage& storage);

// Keeps the contents, as far as they fit.
void resize_storage(const c10::Storage& storage, size_t bytes);

} // namespace npu
