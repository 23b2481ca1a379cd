// One Adam step without bias correction, in place, on contiguous tensors.
#include "simd.h"

namespace npu::simd {
namespace {

void adam_step(
    const Tensor& weights,
    const Tensor& first_moment,
    const Tensor& second_moment,
    const Tensor& grad,
    double grad_scale,
    double beta1,
    double beta2,
    double epsilon,
    double step_size,
    double decay) {
  const float scale = grad_scale, eps = epsilon, step = step_size, shrink = decay;
  const float keep1 = beta1, take1 = 1 - beta1, keep2 = beta2, take2 = 1 - beta2;
  dispatch(weights, [&]<typename T>() {
    T* var = weights.mutable_data_ptr<T>();
    T* m = first_moment.mutable_data_ptr<T>();
    T* v = second_moment.mutable_data_ptr<T>();
    const T* dvar = grad.const_data_ptr<T>();
    at::parallel_for(0, weights.numel(), kGrain, [=](int64_t begin, int64_t end) {
      for_packs(begin, end, [=](int64_t i, auto count) {
        const Pack g = load(dvar + i, count) * scale;
        const Pack new_m = fmadd(load(m + i, count), keep1, g * take1);
        const Pack new_v = fmadd(load(v + i, count), keep2, g * take2 * g);
        const Pack spread = new_v.map([](const Vec& lanes) { return lanes.sqrt(); }) + eps;
        const Pack old = load(var + i, count);
        store(var + i, old - fmadd(old, shrink, new_m * step / spread), count);
        store(m + i, new_m, count);
        store(v + i, new_v, count);
      });
    });
  });
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("adam_step", &adam_step);
}

} // namespace npu::simd
