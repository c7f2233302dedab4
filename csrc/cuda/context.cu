#include "cuda/checks.cuh"

namespace crgnn::cuda {
namespace {

// One on each device. As a variable of the module it needs no allocation, which a capture forbids.
__device__ Fault first_fault;

__global__ void do_nothing() {}

}  // namespace

Context::Context(int device, uintptr_t stream, Allocate allocate, Recall recall, Multiply multiply)
    : stream(reinterpret_cast<void*>(stream)),
      allocate_(std::move(allocate)),
      recall_(std::move(recall)),
      multiply_(std::move(multiply)) {
  check(cudaSetDevice(device));
  check(cudaGetSymbolAddress(reinterpret_cast<void**>(&fault), first_fault));
}

void raise_fault(const Context& context) {
  Fault fault;
  const cudaStream_t stream = stream_of(context);
  check(cudaMemcpyAsync(&fault, context.fault, sizeof fault, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  if (fault.mistake == 0) return;
  check(cudaMemsetAsync(context.fault, 0, sizeof fault, stream));
  check(cudaStreamSynchronize(stream));
  refuse(static_cast<Mistake>(fault.mistake), fault.index, fault.limit);
}

void probe(const Context&) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, do_nothing));
}

std::vector<int> architectures() {
  std::vector<int> compiled{__CUDA_ARCH_LIST__};
  for (int& architecture : compiled) architecture /= 10;
  return compiled;
}

}  // namespace crgnn::cuda
