// What rewriting a TorchScript graph in place needs, and PyTorch has no Python binding for.
#include <pybind11/pybind11.h>
#include <torch/csrc/jit/api/compilation_unit.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/method.h>

#include <memory>

namespace {

// A function that has run keeps executing its own copies of the graph, and has no way to drop
// them. So a new function takes its place, at the address that its callers hold.
void forget_compiled_code(torch::jit::Function& function) {
  auto* old = &torch::jit::toGraphFunction(function);
  auto name = old->qualname();
  auto graph = old->graph();
  auto schema = old->getSchema();
  std::destroy_at(old);
  (new (old) torch::jit::GraphFunction(std::move(name), std::move(graph), nullptr))
      ->setSchema(std::move(schema));
}

} // namespace

PYBIND11_MODULE(npu_torchscript, module) {
  module.def("forget_compiled_code", [](const torch::jit::StrongFunctionPtr& function) {
    forget_compiled_code(*function.function_);
  });
  module.def("forget_compiled_code", [](const torch::jit::Method& method) {
    forget_compiled_code(method.function());
  });
}
