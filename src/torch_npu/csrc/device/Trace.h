// A log of all that orders work on the device, for the Python code that looks for races.
//
// Events are recorded, and memory is freed, under locks of PyTorch's, where taking the GIL could
// deadlock. So those only append to the log, and the tracer takes it when it is next called.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <atomic>
#include <functional>
#include <vector>

namespace npu::trace {

// What happened, an event's address or a memory's serial number, a device and a stream.
using Entry = std::tuple<const char*, uint64_t, int, c10::StreamId>;
using Values = c10::ArrayRef<c10::IValue>;

struct Tracer {
  std::function<void(const c10::OperatorHandle&, c10::Stream, Values arguments, Values results)> ran;
  std::function<void()> host_waited;
};

inline std::atomic<const Tracer*> active_tracer{nullptr};

// Above zero while this thread does what a chip would not, such as a rule's reading of a tensor.
inline thread_local int muted_depth = 0;

// Null unless this thread's work is traced. The tracer outlives every caller.
const Tracer* tracer();

void note(const char* what, uint64_t subject, int device = -1, c10::StreamId stream = 0);
void note_host_wait(const char* what, uint64_t subject, int device = -1, c10::StreamId stream = 0);
// Muted or not: another event may get the address.
void note_destroyed(uint64_t event);

std::vector<Entry> take();

c10::Stream current_stream(c10::DeviceIndex device);

// Names a piece of memory, and the stream on which a chip's allocator would use it again.
struct Origin {
  uint64_t serial = 0; // rises with the time of allocation
  std::optional<c10::StreamId> stream;
  bool is_named = false; // the tracer has been told of it

  static Origin now(c10::DeviceIndex device);
  uint64_t name();
  void note_freed() const;
};

} // namespace npu::trace
