// The device core's Python bindings.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/utils/pybind.h>

#include "device/Allocator.h"
#include "device/Forward.h"
#include "device/Generator.h"
#include "device/Guard.h"
#include "device/Hooks.h"
#include "device/PageCache.h"
#include "device/Registration.h"
#include "device/Relabel.h"

namespace torch::jit {
// From jit/python/pybind_utils.h, which takes longer to compile than the rest of the core.
TORCH_PYTHON_API py::object toPyObject(c10::IValue value);
} // namespace torch::jit

namespace npu {
namespace {

void start(const Config& wanted, const std::vector<std::string>& overridden) {
  TORCH_CHECK(!at::isPrivateUse1HooksRegistered(), "another device already holds PrivateUse1");
  config = wanted;
  if (backed_by_cpu()) {
    page_cache::install();
  }
  c10::SetAllocator(kNpu, allocator());
  register_guard();
  register_hooks();
  register_aten(overridden);
}

void observe(const std::optional<py::function>& callback) {
  if (!callback) {
    return set_observer(nullptr);
  }
  // Leaked, since another thread may be inside it when it is replaced.
  set_observer(new Observer([function = *callback](const auto& op, auto arguments) {
    const py::gil_scoped_acquire gil;
    py::list values;
    for (const c10::IValue& argument : arguments) {
      values.append(torch::jit::toPyObject(argument));
    }
    function(c10::toString(op.operator_name()), values);
  }));
}

Allocation& allocation_of(const at::Tensor& tensor) {
  Allocation* allocation = on_npu(tensor) ? find_allocation(tensor.storage().data_ptr()) : nullptr;
  TORCH_CHECK(allocation, "expected a tensor that an npu allocated, not one on ", tensor.device());
  return *allocation;
}

} // namespace

PYBIND11_MODULE(npu_core, module) {
  module.def(
      "start",
      [](c10::Device backing, int backing_count, int device_count, int64_t capacity,
         bool slow_half, bool slow_bfloat16, const std::vector<std::string>& overridden) {
        start(
            {backing.type(), static_cast<c10::DeviceIndex>(backing_count),
             static_cast<c10::DeviceIndex>(device_count), capacity, slow_half, slow_bfloat16},
            overridden);
      },
      py::arg("backing"), py::arg("backing_count"), py::arg("device_count"), py::arg("capacity"),
      py::arg("slow_half"), py::arg("slow_bfloat16"), py::arg("overridden"));
  module.def("register_operator", &register_npu_operator);
  module.def("observe", &observe);

  module.def("current_device", [] { return static_cast<int>(current_device()); });
  module.def("set_device", [](c10::DeviceIndex index) {
    c10::impl::getDeviceGuardImpl(kNpu)->setDevice({kNpu, index});
  });
  module.def("in_backing_scope", [] { return BackingScope::device() >= 0; });
  module.def("call_in_backing_scope", [](c10::DeviceIndex device, const py::function& function) {
    const BackingScope scope(resolve_device(device));
    return function();
  });
  module.def("idle_host_bytes", &page_cache::idle_bytes);

  module.def("default_generator", &default_generator);
  module.def("draw_generator", [] {
    const auto device = resolve_device(BackingScope::device());
    return draw_generator(default_generator(device), device);
  });

  module.def("to_backing", [](const at::Tensor& tensor) {
    TORCH_CHECK(on_npu(tensor), "expected an npu tensor, but got one on ", tensor.device());
    return to_backing(tensor);
  });
  module.def("to_npu", [](const at::Tensor& tensor, c10::DeviceIndex device) {
    TORCH_CHECK(
        tensor.device() == backing_device(resolve_device(device)),
        "a tensor on ", tensor.device(), " cannot back npu:", static_cast<int>(device));
    return to_npu(tensor, resolve_device(device));
  });
  module.def("get_format", [](const at::Tensor& tensor) { return allocation_of(tensor).format; });
  module.def("set_format", [](const at::Tensor& tensor, int64_t format) {
    allocation_of(tensor).format = format;
  });
}

} // namespace npu
