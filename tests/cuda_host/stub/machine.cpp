#include "machine.h"

#include <sstream>

namespace stub {

int installed_gpus() {
  const char* count = getenv("STUB_GPUS");
  return count ? atoi(count) : 1;
}

const std::vector<int>& visible_gpus() {
  static const auto* gpus = [] {
    machine().is_initialized = true;
    auto* found = new std::vector<int>;
    const char* chosen = getenv("CUDA_VISIBLE_DEVICES");
    std::istringstream list(chosen ? chosen : "");
    for (std::string id; std::getline(list, id, ',');) {
      found->push_back(std::stoi(id));
    }
    for (int gpu = 0; !chosen && gpu < installed_gpus(); ++gpu) {
      found->push_back(gpu);
    }
    return found;
  }();
  return *gpus;
}

int attribute(int which) {
  switch (which) {
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return 1024;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX: return INT32_MAX;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return UINT16_MAX;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 48 << 10;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 227 << 10;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 228 << 10;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor: return 65536;
    case cudaDevAttrWarpSize:
    case cudaDevAttrMaxBlocksPerMultiprocessor: return 32;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 2048;
    case cudaDevAttrMultiProcessorCount: return 132;
    case cudaDevAttrClockRate:
    case cudaDevAttrMemoryClockRate: return 1500000;
    case cudaDevAttrGlobalMemoryBusWidth: return 5120;
    case cudaDevAttrL2CacheSize: return 50 << 20;
    case cudaDevAttrComputeCapabilityMajor: return 9;
    default: return 0;
  }
}

int place_of(const void* pointer) {
  const auto held = lock();
  const auto* address = static_cast<const char*>(pointer);
  auto next = machine().blocks.upper_bound(address);
  if (next == machine().blocks.begin()) {
    return kPageable;
  }
  const auto& [start, block] = *--next;
  return address < start + block.bytes ? block.place : kPageable;
}

uintptr_t capture_of(const void* stream_or_event) {
  const auto held = lock();
  const auto found = machine().captures.find(stream_or_event);
  return found == machine().captures.end() ? 0 : found->second;
}

// One line for each `Call` of calls.py.
void note(const char* kind, const std::string& name, const void* stream) {
  const auto held = lock();
  if (machine().is_logging) {
    machine().log += std::string(kind) + '\t' + name + '\t' + std::to_string(current_gpu) + '\t' +
        std::to_string(reinterpret_cast<uintptr_t>(stream)) + (capture_of(stream) ? "\t1\n" : "\t0\n");
  }
}

bool launch(const char* name, dim3 grid, dim3 block, const void* stream) {
  machine().contexts |= 1 << current_gpu;
  note("launch", name, stream);
  const unsigned threads = block.x * block.y * block.z;
  return grid.x && grid.y && grid.z && grid.x <= INT32_MAX && grid.y <= UINT16_MAX &&
      grid.z <= UINT16_MAX && threads && threads <= 1024;
}

// For the tests, and for the entry points that build.py writes.
extern "C" {

void stub_start_log() {
  const auto held = lock();
  machine().log.clear();
  machine().is_logging = true;
}

const char* stub_end_log() {
  const auto held = lock();
  machine().is_logging = false;
  return machine().log.c_str();
}

void stub_set_busy(bool is_busy) {
  machine().is_busy = is_busy;
}

int stub_is_initialized() {
  return machine().is_initialized;
}

int stub_contexts() {
  return machine().contexts;
}

} // extern "C"
} // namespace stub
