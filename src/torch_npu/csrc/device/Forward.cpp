#include "Forward.h"

#include <algorithm>
#include <atomic>
#include <optional>

#include "Generator.h"
#include "HalfPrecision.h"
#include "Relabel.h"

namespace npu {
namespace {

using at::Tensor;
using c10::IValue;

std::atomic<const Observer*> active_observer{nullptr};

// What an operator's schema says about forwarding it, worked out once.
struct Plan {
  struct Argument {
    bool written;
    bool any_device;
  };
  c10::SmallVector<Argument, 8> arguments;
  bool is_aten;
  // Our own operators promise new, contiguous results, as a chip gives.
  bool fresh_results;
  std::optional<size_t> generator;
  bool draws_from_default_generator;
  std::optional<size_t> dropout_probability;
  HalfRoute half_route;

  Plan(const c10::OperatorHandle& op, const std::vector<std::string>& any_device)
      : is_aten(op.operator_name().getNamespace() == "aten"),
        fresh_results(op.operator_name().getNamespace() == "npu"),
        half_route(op.operator_name()) {
    for (const c10::Argument& argument : op.schema().arguments()) {
      const auto& name = argument.name();
      if (*argument.type() == *c10::OptionalType::get(c10::GeneratorType::get())) {
        generator = arguments.size();
      } else if (name == "dropout_p" || name == "dropout") {
        dropout_probability = arguments.size();
      }
      arguments.push_back(
          {argument.alias_info() && argument.alias_info()->isWrite(),
           std::find(any_device.begin(), any_device.end(), name) != any_device.end()});
    }
    draws_from_default_generator = !generator && op.hasTag(at::Tag::nondeterministic_seeded);
  }
};

// Replaces each tensor in `value`, at any depth. Lists are rebuilt: the caller may share them.
template <typename Function>
void map_tensors(IValue& value, Function&& function) {
  if (value.isTensor()) {
    value = function(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    c10::impl::GenericList list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      if (const IValue item = list.get(i); item.isTensor()) {
        list.set(i, function(item.toTensor()));
      }
    }
    value = std::move(list);
  }
}

class Call {
 public:
  Call(const Plan& plan, const c10::OperatorHandle& op, torch::jit::Stack& stack)
      : plan_(plan), op_(op), stack_(stack), first_(stack.size() - plan.arguments.size()) {}

  void run() {
    if (const Observer* observer = active_observer.load(std::memory_order_acquire)) {
      (*observer)(op_, torch::jit::last(stack_, plan_.arguments.size()));
    }
    lower_arguments();
    const BackingScope scope(device_);
    try {
      run_backing_kernel();
    } catch (...) {
      follow_written(); // it may have freed an argument's memory before it failed
      throw;
    }
    follow_written();
    for (size_t i = first_; i < stack_.size(); ++i) {
      map_tensors(stack_[i], [this](const Tensor& result) { return lift(result); });
    }
  }

 private:
  struct Pair {
    Tensor tensor;
    Tensor twin;
    bool written;
  };

  void lower_arguments() {
    for (size_t i = 0; i < plan_.arguments.size(); ++i) {
      IValue& value = stack_[first_ + i];
      if (value.isDevice() && value.toDevice().type() == kNpu) {
        device_ = resolve_device(value.toDevice().index());
        value = backing_device(device_);
      } else {
        const bool in_list = !value.isTensor();
        // As on CUDA, advanced indexing takes its indices from the CPU too.
        const bool is_index = plan_.is_aten && in_list && value.isOptionalTensorList();
        map_tensors(value, [&](const Tensor& tensor) {
          check_device(tensor, i, is_index);
          return lower(tensor, plan_.arguments[i].written, in_list);
        });
      }
    }
    device_ = resolve_device(device_ < 0 ? fallback_device_ : device_);
    if (stray_) {
      refuse_device(stray_->first, stray_->second);
    }
  }

  void check_device(const Tensor& tensor, size_t argument, bool is_index) {
    if (!tensor.defined()) {
      return;
    }
    const auto [written, any_device] = plan_.arguments[argument];
    if (any_device) {
      if (on_npu(tensor) && fallback_device_ < 0) {
        fallback_device_ = tensor.get_device();
      }
    } else if (on_npu(tensor)) {
      if (device_ >= 0 && device_ != tensor.get_device()) {
        refuse_device(argument, tensor.device());
      }
      device_ = tensor.get_device();
    } else if (!tensor.is_cpu() || written || !(is_index || tensor.dim() == 0)) {
      stray_.emplace(argument, tensor.device());
    }
  }

  [[noreturn]] void refuse_device(size_t argument, c10::Device found) const {
    TORCH_CHECK(
        false,
        "Expected all tensors to be on the same device, but found at least two devices, ",
        c10::Device(kNpu, device_), " and ", found, "! (when checking argument ",
        op_.schema().arguments()[argument].name(), " of ", op_.operator_name(), ")");
  }

  Tensor lower(const Tensor& tensor, bool written, bool in_list) {
    if (!tensor.defined() || !(on_npu(tensor) || written)) {
      return tensor;
    }
    writes_ |= written;
    // Kernels test `out.is_same(self)`. Lists are not searched: they can be thousands long.
    if (!in_list) {
      for (Pair& pair : pairs_) {
        if (pair.tensor.is_same(tensor)) {
          pair.written |= written;
          return pair.twin;
        }
      }
    }
    pairs_.push_back({tensor, on_npu(tensor) ? to_backing(tensor) : tensor, written});
    return pairs_.back().twin;
  }

  void run_backing_kernel() {
    std::optional<BorrowedDefaultGenerator> borrowed;
    if (plan_.generator) {
      IValue& generator = stack_[first_ + *plan_.generator];
      generator = draw_generator(
          generator.isNone() ? default_generator(device_) : generator.toGenerator(), device_);
    } else if (plan_.draws_from_default_generator && !dropout_is_off()) {
      borrowed.emplace(device_);
    }
    if (!plan_.half_route.run_in_float(op_, stack_)) {
      op_.redispatchBoxed(c10::DispatchKeySet(backing_key()), &stack_);
    }
  }

  bool dropout_is_off() const {
    if (!plan_.dropout_probability) {
      return false;
    }
    const IValue& probability = stack_[first_ + *plan_.dropout_probability];
    return probability.isDouble() && probability.toDouble() == 0;
  }

  void follow_written() const {
    for (const Pair& pair : pairs_) {
      if (pair.written && on_npu(pair.tensor)) {
        follow_twin(pair.tensor, pair.twin);
        // PyTorch generates this step for ATen only. Autograd needs it to notice the write.
        if (plan_.fresh_results && !pair.tensor.is_inference()) {
          pair.tensor.unsafeGetTensorImpl()->bump_version();
        }
      }
    }
  }

  Tensor lift(const Tensor& result) {
    if (!result.defined()) {
      return result;
    }
    const Pair* alias = nullptr;
    if (writes_ || result.storage().use_count() > 1) {
      for (const Pair& pair : pairs_) {
        if (pair.written && pair.twin.is_same(result)) {
          return pair.tensor;
        }
        if (on_npu(pair.tensor) && pair.twin.is_alias_of(result)) {
          alias = &pair;
        }
      }
    }
    if (result.device().type() != config.backing) {
      return result;
    }
    if (plan_.fresh_results && (alias || !result.is_contiguous() || result.storage_offset() != 0)) {
      return to_npu(result.clone(at::MemoryFormat::Contiguous), device_);
    }
    // One backing storage must never have two npu storages: resizing one would strand the other.
    Tensor lifted = alias ? npu_view(alias->tensor.storage(), result) : to_npu(result, device_);
    pairs_.push_back({lifted, result, false});
    return lifted;
  }

  const Plan& plan_;
  const c10::OperatorHandle& op_;
  torch::jit::Stack& stack_;
  const size_t first_;
  c10::DeviceIndex device_ = -1;
  c10::DeviceIndex fallback_device_ = -1;
  bool writes_ = false;
  std::optional<std::pair<size_t, c10::Device>> stray_;
  c10::SmallVector<Pair, 6> pairs_;
};

class Forwarder final : public c10::OperatorKernel {
 public:
  explicit Forwarder(Plan plan) : plan_(std::move(plan)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) {
    Call(plan_, op, *stack).run();
  }

 private:
  const Plan plan_;
};

void forward_unplanned(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Plan plan(op, {});
  Call(plan, op, *stack).run();
}

} // namespace

torch::CppFunction forwarding_kernel(
    const c10::OperatorHandle& op,
    const std::vector<std::string>& any_device) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Forwarder>(Plan(op, any_device)));
}

torch::CppFunction forwarding_fallback() {
  return torch::CppFunction::makeFromBoxedFunction<&forward_unplanned>();
}

void set_observer(const Observer* observer) {
  active_observer.store(observer, std::memory_order_release);
}

} // namespace npu
