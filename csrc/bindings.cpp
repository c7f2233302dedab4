// crgnn._C: one submodule of kernels for each instruction set that this CPU runs, `cuda` if it was
// built, and `host` with the sampler, the windows of a matrix on disk and the writer of text.
#include "arguments.h"
#include "host/decimals.h"
#include "host/sampler.h"
#include "host/windows.h"
#include "kernels.h"
#include "threads.h"

#ifdef CRGNN_CUDA
#include "cuda/bindings.h"
#endif

namespace nb = nanobind;
using namespace crgnn;

#define CRGNN_BIND(Signature, name) \
  kernels.def(#name, from_python(backend::name), nb::call_guard<nb::gil_scoped_release>());

#define CRGNN_HOST(X) \
  X(, sample_block)   \
  X(, draw_ranks) X(, induced_block) X(, window_of) X(, permutation_slice) X(, write_decimals)

#define CRGNN_BIND_BACKEND(isa, FUNCTIONS)            \
  {                                                   \
    namespace backend = crgnn::isa;                   \
    nb::module_ kernels = module.def_submodule(#isa); \
    FUNCTIONS(CRGNN_BIND)                             \
  }

NB_MODULE(_C, module) {
  nb::set_leak_warnings(false);  // torch's op registry outlives the interpreter's modules.
  module.def("use_thread_pool", &use_thread_pool);

  CRGNN_BIND_BACKEND(host, CRGNN_HOST)
  CRGNN_BIND_BACKEND(portable, CRGNN_CPU_KERNELS)
#ifdef CRGNN_X86
  // Every CPU with AVX2 and FMA also has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    CRGNN_BIND_BACKEND(avx2, CRGNN_CPU_KERNELS)
  }
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    CRGNN_BIND_BACKEND(avx512, CRGNN_CPU_KERNELS)
  }
#endif
#ifdef CRGNN_CUDA
  bind_cuda(module.def_submodule("cuda"));
#endif
}
