// npu memory: backing memory under an npu label, counted against the chip's capacity.
#pragma once

#include <c10/core/Storage.h>

#include <optional>
#include <vector>

#include "TorchVersions.h"
#include "Trace.h"

namespace npu {

// Ascend's numbers for the formats of new tensors. A bare storage has no format.
enum Format : int64_t { kNoFormat = -1, kNCHW = 0, kND = 2, kNCDHW = 30 };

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
  // The shape of the tensor that was cast to `format`, if one was.
  std::optional<std::vector<int64_t>> cast_shape = std::nullopt;
  trace::Origin origin = trace::Origin::now(device);
};

compat::DeviceAllocator* allocator();

// The free and the total bytes.
std::pair<size_t, size_t> memory_info(c10::DeviceIndex device);

// Throws OutOfMemoryError unless `bytes` more fit.
void check_capacity(c10::DeviceIndex device, size_t bytes);

// The share of the chip's capacity that this process may use.
double memory_fraction(c10::DeviceIndex device);
void set_memory_fraction(c10::DeviceIndex device, double fraction);

c10::DataPtr label(c10::Storage backing, c10::DeviceIndex device, int64_t format);

// For memory that a chip would not count: swapped to the host, or another process's.
c10::Storage uncounted_storage(c10::Storage backing, c10::DeviceIndex device);

// Points an npu storage at its backing storage's bytes again, after those have moved.
void follow_backing(const c10::Storage& storage);

// Null for memory that came from elsewhere, such as DLPack.
Allocation* find_allocation(const c10::DataPtr& data);

// The same bytes as a backing storage.
c10::Storage backing_storage(const c10::Storage& storage);

// Keeps the contents, as far as they fit.
void resize_storage(const c10::Storage& storage, size_t bytes);

} // namespace npu
