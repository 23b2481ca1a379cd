// What a dry run needs of the core. `_check/dry_run/` decides what is computed and what is not.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <atomic>
#include <functional>
#include <string>
#include <vector>

namespace npu::dry_run {

using Kernel = c10::function_ref<void()>;

struct Hooks {
  // Runs in a kernel's place, on CPU tensors, and leaves the results on the stack. The flag says
  // whether an argument is a stand-in.
  std::function<void(const c10::OperatorHandle&, torch::jit::Stack&, Kernel, bool)> call;
  // Told of new npu memory: its identity, its device and its size.
  std::function<void(uintptr_t, int, int64_t)> allocated;
  // Whether the program may go past a device's capacity.
  std::function<bool(int)> may_overflow;
  // Calls on the host are left alone, unless a tensor is a stand-in or has more elements than this.
  int64_t small_elements;
};

// Null outside a dry run. The hooks outlive every caller.
inline std::atomic<const Hooks*> hooks{nullptr};

// Above zero while this thread's kernels must really run: a kernel trusts those that it calls.
inline thread_local int computing_depth = 0;

// The first call also puts the hooks in front of these operators' CPU kernels, for good.
void start(const Hooks* new_hooks, const std::vector<std::string>& host_operators);

// Has the hooks carry out a call that npu forwards.
void run(const Hooks& hooks, const c10::OperatorHandle& op, torch::jit::Stack& stack, Kernel kernel);

// A stand-in is a CPU storage whose values were made up, or were computed from such values.
bool is_stand_in(const c10::Storage& storage);
void set_stand_in(const c10::Storage& storage, bool stands_in);

// Memory is freed under PyTorch's locks, where taking the GIL could deadlock. So it is only logged.
void note_freed(uintptr_t identity);
std::vector<uintptr_t> take_freed();

} // namespace npu::dry_run
