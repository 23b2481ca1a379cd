// Random numbers. Like a chip's, an npu generator is a seed and an offset, on either backing.
#pragma once

#include <ATen/core/Generator.h>

#include <mutex>

namespace npu {

at::Generator new_generator(c10::DeviceIndex device);
const at::Generator& default_generator(c10::DeviceIndex device);

// Advances an npu generator, and returns a backing generator for one operator's draws.
at::Generator draw_generator(const at::Generator& source, c10::DeviceIndex device);

// For kernels that take no generator: seeds the backing device's default generator from the
// npu's, and puts its state back afterwards.
class BorrowedDefaultGenerator {
 public:
  explicit BorrowedDefaultGenerator(c10::DeviceIndex device);
  ~BorrowedDefaultGenerator();

 private:
  std::unique_lock<std::recursive_mutex> lock_;
  at::Generator borrowed_;
  at::Tensor state_;
};

} // namespace npu
