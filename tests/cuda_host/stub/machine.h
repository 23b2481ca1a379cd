// A machine with H100s that computes nothing. Its memory is the host's, and it logs what it is asked.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace stub {

constexpr int kCudaVersion = 13000;
constexpr size_t kMemory = 80ul << 30;
constexpr int kPinned = -1, kPageable = -2;

struct Block {
  size_t bytes;
  int place; // a GPU's index, or kPinned
};

struct Machine {
  std::recursive_mutex mutex;
  std::string log;
  bool is_logging = false;
  std::atomic<bool> is_busy = false; // no event or stream has finished
  std::atomic<bool> is_initialized = false;
  std::atomic<unsigned> contexts = 0; // a bit for each GPU
  std::atomic<uintptr_t> last_handle = 0x1000;
  std::map<const char*, Block> blocks;
  std::map<const void*, const char*> kernel_names;
  std::map<const void*, uintptr_t> captures; // of streams and events
};

// Leaked, and made on demand: libraries call in while they load, and again while they unload.
inline Machine& machine() {
  static auto* instance = new Machine;
  return *instance;
}

inline auto lock() {
  return std::unique_lock(machine().mutex);
}

inline thread_local int current_gpu = 0;

template <typename Handle = void*>
Handle new_handle() {
  return reinterpret_cast<Handle>(machine().last_handle += 16);
}

int installed_gpus();
// The machine's numbers for the GPUs that the process sees. The first call fixes them, as CUDA's does.
const std::vector<int>& visible_gpus();
int attribute(int which);
int place_of(const void* pointer);
uintptr_t capture_of(const void* stream_or_event);
void note(const char* kind, const std::string& name, const void* stream = nullptr);
// False for a grid that a GPU would refuse.
bool launch(const char* name, dim3 grid, dim3 block, const void* stream);

} // namespace stub
