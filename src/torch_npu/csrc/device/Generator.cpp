#include "Generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <pthread.h>

#include <cstring>
#include <vector>

#include "Backing.h"

namespace npu {
namespace {

// SplitMix64: nearby counters give unrelated outputs.
uint64_t split_mix(uint64_t& counter) {
  uint64_t bits = counter += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

class NpuGenerator final : public c10::GeneratorImpl {
 public:
  explicit NpuGenerator(c10::DeviceIndex device)
      : GeneratorImpl({kNpu, device}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  uint64_t next_key() {
    std::lock_guard lock(mutex_);
    uint64_t counter = state_.seed;
    counter = split_mix(counter) ^ state_.offset;
    state_.offset += 4; // Philox's step, which code that sets offsets relies on
    return split_mix(counter);
  }

  void set_current_seed(uint64_t seed) override {
    state_ = {seed, 0};
  }
  uint64_t current_seed() const override {
    return state_.seed;
  }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state_.seed;
  }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % 4 == 0, "offset must be a multiple of 4, but got ", offset);
    state_.offset = offset;
  }
  uint64_t get_offset() const override {
    return state_.offset;
  }
  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(
        state.numel() == sizeof(State),
        "RNG state is wrong size: an npu's has ", sizeof(State), " bytes, not ", state.numel());
    std::memcpy(&state_, state.data(), sizeof(State));
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    auto state = at::detail::empty_cpu({sizeof(State)}, at::kByte);
    std::memcpy(state.mutable_data_ptr(), &state_, sizeof(State));
    return state.getIntrusivePtr();
  }

 private:
  // Checkpoints store these bytes.
  struct State {
    uint64_t seed = c10::default_rng_seed_val;
    uint64_t offset = 0;
  } state_;

  GeneratorImpl* clone_impl() const override {
    auto* copy = new NpuGenerator(device().index());
    copy->state_ = state_;
    return copy;
  }
};

void seed_from(const at::Generator& source, at::Generator& backing) {
  TORCH_CHECK(
      source.device().type() == kNpu,
      "Expected a 'npu' device type for generator but found '", source.device().type(), "'");
  uint64_t key = source.get<NpuGenerator>()->next_key();
  std::lock_guard lock(backing.mutex());
  backing.set_current_seed(key);
  if (backed_by_cpu()) {
    // The CPU's engine keeps 32 bits of a seed, so two of 100,000 operators would draw alike.
    auto* cpu = backing.get<at::CPUGeneratorImpl>();
    at::mt19937 engine = cpu->engine();
    at::mt19937_data_pod data = engine.data();
    for (uint32_t& word : data.state_) {
      word = static_cast<uint32_t>(split_mix(key));
    }
    engine.set_data(data);
    cpu->set_engine(engine);
  }
}

std::recursive_mutex default_generator_mutex;

// A forked child must not inherit the lock from a thread that it does not have.
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { new (&default_generator_mutex) std::recursive_mutex; });

} // namespace

at::Generator new_generator(c10::DeviceIndex device) {
  return at::make_generator<NpuGenerator>(resolve_device(device));
}

const at::Generator& default_generator(c10::DeviceIndex device) {
  static const auto* generators = [] {
    auto* all = new std::vector<at::Generator>;
    for (c10::DeviceIndex index = 0; index < config.device_count; ++index) {
      all->push_back(new_generator(index));
      all->back().seed();
    }
    return all;
  }();
  return (*generators)[resolve_device(device)];
}

at::Generator draw_generator(const at::Generator& source, c10::DeviceIndex device) {
  at::Generator backing = backed_by_cpu()
      ? at::detail::createCPUGenerator()
      : at::detail::getCUDAHooks().getNewGenerator(backing_device(device).index());
  seed_from(source, backing);
  return backing;
}

BorrowedDefaultGenerator::BorrowedDefaultGenerator(c10::DeviceIndex device)
    : lock_(default_generator_mutex),
      borrowed_(at::globalContext().defaultGenerator(backing_device(device))),
      state_(borrowed_.get_state()) {
  seed_from(default_generator(device), borrowed_);
}

BorrowedDefaultGenerator::~BorrowedDefaultGenerator() {
  std::lock_guard lock(borrowed_.mutex());
  borrowed_.set_state(state_);
}

} // namespace npu
