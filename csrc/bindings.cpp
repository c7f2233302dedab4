// crgnn._C: one submodule of kernels for each instruction set that this CPU runs.
#include <nanobind/nanobind.h>

#include "kernels.h"
#include "threads.h"

namespace nb = nanobind;
using namespace crgnn;

#define CRGNN_BIND(Signature, name) \
  kernels.def(#name, &backend::name, nb::call_guard<nb::gil_scoped_release>());

#define CRGNN_BIND_BACKEND(isa)                       \
  {                                                   \
    namespace backend = crgnn::isa;                   \
    nb::module_ kernels = module.def_submodule(#isa); \
    CRGNN_KERNELS(CRGNN_BIND)                         \
  }

NB_MODULE(_C, module) {
  nb::set_leak_warnings(false);  // torch's op registry outlives the interpreter's modules.
  nb::enum_<DType>(module, "DType")
      .value("absent", DType::absent)
      .value("float32", DType::float32)
      .value("float64", DType::float64)
      .value("float16", DType::float16)
      .value("bfloat16", DType::bfloat16)
      .value("int32", DType::int32)
      .value("int64", DType::int64);
  nb::class_<Array>(module, "Array")
      .def("__init__", [](Array* self, uintptr_t address, int64_t rows, int64_t cols, DType dtype) {
        new (self) Array{reinterpret_cast<void*>(address), rows, cols, dtype};
      });
  nb::class_<Csr>(module, "Csr").def(nb::init<Array, Array, Array, int64_t>());
  module.def("use_thread_pool", &use_thread_pool);

  CRGNN_BIND_BACKEND(portable)
#ifdef CRGNN_X86
  // Every CPU with AVX2 and FMA also has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    CRGNN_BIND_BACKEND(avx2)
  }
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    CRGNN_BIND_BACKEND(avx512)
  }
#endif
}
