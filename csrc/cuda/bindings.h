#pragma once

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "cuda/context.h"
#include "cuda/tuning.h"

namespace crgnn {

template <>
struct Argument<const cuda::Context&> {
  using FromPython = std::tuple<int, uintptr_t, cuda::Allocate, cuda::Recall, cuda::Multiply>;
  static cuda::Context take(const FromPython& given) {
    return std::make_from_tuple<cuda::Context>(given);
  }
};

inline void bind_cuda(nanobind::module_ kernels) {
  // A launch keeps the GIL: it is brief, and its context calls Python functions.
#define CRGNN_BIND_CUDA(Signature, name) kernels.def(#name, from_python(cuda::name));
  CRGNN_KERNELS(CRGNN_BIND_CUDA)
#undef CRGNN_BIND_CUDA
  kernels.def("raise_fault", from_python(cuda::raise_fault),
              nanobind::call_guard<nanobind::gil_scoped_release>());
  kernels.def("probe", from_python(cuda::probe));
  kernels.def("architectures", cuda::architectures);
  kernels.def("tuning", cuda::tuning::current);
  kernels.def("adjust", cuda::tuning::adjust);
}

}  // namespace crgnn
