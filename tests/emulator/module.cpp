#include "cuda/bindings.h"
#include "fibers.h"

NB_MODULE(emulated_cuda, module) {
  nanobind::set_leak_warnings(false);
  crgnn::bind_cuda(module);
  module.def("waits", [] { return emulator::waits; });
  module.def("blocks_run", [] { return emulator::blocks_run; });
}
