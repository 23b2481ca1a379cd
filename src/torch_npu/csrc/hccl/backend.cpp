// c10d's Backend and Work, implemented by Python objects.
//
// DDP's reducer, the functional collectives and the debug wrapper call a backend from C++, and
// PyTorch has no such trampoline for one. All behaviour is in torch_npu/distributed.
#include <pybind11/chrono.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>
#include <torch/csrc/utils/pybind.h>

#include "../device/TorchVersions.h"

namespace npu {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;
using TensorLists = std::vector<Tensors>;
using Sizes = std::vector<int64_t>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using Future = c10::ivalue::Future;
using std::chrono::milliseconds;

// A Python object that any thread may call or drop, with or without the GIL.
class Delegate {
 public:
  explicit Delegate(py::object object) : object_(object.release()) {}
  Delegate(const Delegate&) = delete;
  Delegate& operator=(const Delegate&) = delete;
  ~Delegate() {
    if (Py_IsInitialized()) {
      const py::gil_scoped_acquire gil;
      object_.dec_ref();
    }
  }

  template <typename Result = WorkPtr, typename... Arguments>
  Result call(const char* method, const Arguments&... arguments) const {
    const py::gil_scoped_acquire gil;
    const py::object result =
        object_.attr(method).template operator()<py::return_value_policy::copy>(arguments...);
    if constexpr (!std::is_void_v<Result>) {
      return result.is_none() ? Result() : result.cast<Result>();
    }
  }

 private:
  py::handle object_;
};

class Work final : public c10d::Work {
 public:
  // `devices` are those whose streams the future must order: none, if the host does the waiting.
  Work(py::object transfer, Tensors outputs, std::vector<c10::Device> devices)
      : transfer_(std::move(transfer)), outputs_(std::move(outputs)), devices_(std::move(devices)) {}

  bool isCompleted() override {
    return transfer_.call<bool>("is_completed");
  }
  bool isSuccess() const override {
    return !transfer_.call<bool>("has_failed");
  }
  bool wait(milliseconds timeout) override {
    transfer_.call<void>("wait", timeout > kNoTimeout ? std::optional(timeout) : std::nullopt);
    return true;
  }
  void synchronize() override {
    wait(kNoTimeout);
  }
#if NPU_C10D_SPLITS
  void blockCurrentStream() override {
    wait(kNoTimeout);
  }
#endif
  Tensors result() override {
    return outputs_;
  }

  c10::intrusive_ptr<Future> getFuture() override {
    auto future = c10::make_intrusive<Future>(c10::ListType::ofTensors(), devices_);
    const auto complete = [future, outputs = outputs_](const std::optional<std::string>& error) {
      if (error) {
        future->setError(std::make_exception_ptr(std::runtime_error(*error)));
      } else {
        future->markCompleted(outputs);
      }
    };
    const py::gil_scoped_acquire gil;
    transfer_.call<void>(
        "when_done", py::cpp_function(complete, py::call_guard<py::gil_scoped_release>()));
    return future;
  }

 private:
  const Delegate transfer_;
  const Tensors outputs_;
  const std::vector<c10::Device> devices_;
};

class Backend final : public c10d::Backend {
 public:
  Backend(int rank, int size, py::object calls)
      : c10d::Backend(rank, size), calls_(std::move(calls)) {
    init();
  }

  const std::string getBackendName() const override {
    return "hccl";
  }
  void setSequenceNumberForGroup() override {} // every rank counts from zero
  uint64_t getSequenceNumberForGroup() override {
    return calls_.call<uint64_t>("sequence_number");
  }
  void shutdown() override {
    calls_.call<void>("shutdown");
  }
  void abort() override {
    calls_.call<void>("abort");
  }

#if NPU_C10D_SPLITS
  c10::intrusive_ptr<Options> getBackendOptions() override {
    return calls_.call<c10::intrusive_ptr<Options>>("copy_options");
  }
  void setTimeout(milliseconds timeout) override {
    calls_.call<void>("set_timeout", timeout);
  }
  bool supportsSplitting() const override {
    return true;
  }
  c10::intrusive_ptr<c10d::Backend> split(
      const c10::intrusive_ptr<c10d::Store>& store,
      const std::vector<int>& ranks,
      const c10::intrusive_ptr<Options>& options) override {
    return calls_.call<c10::intrusive_ptr<c10d::Backend>>(
        "split", store, ranks, options->group_name, options->timeout);
  }
#endif

  bool supportsCoalescing() const override {
    return true;
  }
  void startCoalescing() override {
    calls_.call<void>("start_coalescing");
  }
  WorkPtr endCoalescing() override {
    return calls_.call("end_coalescing");
  }

  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    return calls_.call("barrier", options);
  }
  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return calls_.call("broadcast", only(tensors), options);
  }
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    return calls_.call("reduce", only(tensors), options);
  }
  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return calls_.call("all_reduce", only(tensors), options);
  }
  WorkPtr allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options)
      override {
    return calls_.call("all_reduce_each", tensors, options);
  }

  WorkPtr allgather(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options)
      override {
    return calls_.call("all_gather", only(outputs), only(inputs), options);
  }
  WorkPtr _allgather_base(Tensor& output, Tensor& input, const c10d::AllgatherOptions& options)
      override {
    return calls_.call("all_gather_each", Tensors{output}, Tensors{input}, options);
  }
  WorkPtr allgather_into_tensor_coalesced(
      Tensors& outputs,
      Tensors& inputs,
      const c10d::AllgatherOptions& options) override {
    return calls_.call("all_gather_each", outputs, inputs, options);
  }

  WorkPtr reduce_scatter(
      Tensors& outputs,
      TensorLists& inputs,
      const c10d::ReduceScatterOptions& options) override {
    return calls_.call("reduce_scatter", only(outputs), only(inputs), options);
  }
  WorkPtr _reduce_scatter_base(
      Tensor& output,
      Tensor& input,
      const c10d::ReduceScatterOptions& options) override {
    return calls_.call("reduce_scatter_each", Tensors{output}, Tensors{input}, options);
  }
  WorkPtr reduce_scatter_tensor_coalesced(
      Tensors& outputs,
      Tensors& inputs,
      const c10d::ReduceScatterOptions& options) override {
    return calls_.call("reduce_scatter_each", outputs, inputs, options);
  }

  // Ranks other than the root pass no list.
  WorkPtr gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options)
      override {
    return calls_.call("gather", outputs.empty() ? Tensors() : only(outputs), only(inputs), options);
  }
  WorkPtr scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options)
      override {
    return calls_.call("scatter", only(outputs), inputs.empty() ? Tensors() : only(inputs), options);
  }

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options)
      override {
    return calls_.call("all_to_all", outputs, inputs, options);
  }
  WorkPtr alltoall_base(
      Tensor& output,
      Tensor& input,
      Sizes& output_rows,
      Sizes& input_rows,
      const c10d::AllToAllOptions& options) override {
    return calls_.call("all_to_all_single", output, input, output_rows, input_rows, options);
  }

  // HCCL, like NCCL, has no tags: messages between two ranks arrive in the order of sending.
  WorkPtr send(Tensors& tensors, int peer, int /*tag*/) override {
    return calls_.call("send", only(tensors), peer);
  }
  WorkPtr recv(Tensors& tensors, int peer, int /*tag*/) override {
    return calls_.call("recv", only(tensors), peer);
  }

 private:
  template <typename Item>
  static const Item& only(const std::vector<Item>& items) {
    TORCH_CHECK(items.size() == 1, "hccl serves one npu in each process, but got ", items.size());
    return items.front();
  }

  const Delegate calls_;
};

// For DDP's logger, which warns on a device that has no timer. These are the host's times.
class Timer final : public c10d::Timer {
 public:
  std::optional<int64_t> measureDifference(Event start, Event end) override {
    const auto started = getTimestamp(start), ended = getTimestamp(end);
    return started && ended && *ended >= *started ? std::optional(*ended - *started) : std::nullopt;
  }
};

} // namespace

PYBIND11_MODULE(npu_hccl, module) {
  c10d::TimerRegistry()->Register(
      c10::kPrivateUse1, [](c10::Device) { return std::make_unique<Timer>(); });
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init([](int rank, int size, py::object calls) {
        return c10::make_intrusive<Backend>(rank, size, std::move(calls));
      }));
  module.def(
      "as_work",
      [](py::object transfer, Tensors outputs, std::vector<c10::Device> devices) -> WorkPtr {
        return c10::make_intrusive<Work>(
            std::move(transfer), std::move(outputs), std::move(devices));
      });
}

} // namespace npu
