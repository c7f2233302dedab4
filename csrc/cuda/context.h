// The CUDA back end: the kernels of kernels.h, each with a Context as its first argument.
//
// A kernel queues its work on the context's stream and returns. None waits for the device or reads
// its memory, so all of them can be captured in a CUDA graph. A bad index therefore cannot throw:
// the kernel steps around it and leaves a Fault for raise_fault().
#pragma once

#include <functional>
#include <vector>

#include "kernels.h"

namespace crgnn::cuda {

struct Fault;

// Gives device memory, aligned to 16 bytes, that is the kernel's until its queued work is done.
using Allocator = std::function<uintptr_t(int64_t bytes)>;

class Context {
 public:
  // Makes the device current, and leaves it so.
  Context(int device, uintptr_t stream, Allocator allocate);

  template <class T>
  T* scratch(int64_t count) const {
    return reinterpret_cast<T*>(allocate_(count * sizeof(T)));
  }

  void* stream;
  Fault* fault;

 private:
  Allocator allocate_;
};

// Waits for the stream, then throws and clears the device's first fault, if it has one.
void raise_fault(const Context& context);

// Throws unless the driver accepts this build and it has code that the device runs.
void probe(const Context& context);

// The compute capabilities that were compiled, such as 75.
std::vector<int> architectures();

template <class Signature>
struct WithContext;
template <class... Arguments>
struct WithContext<void(Arguments...)> {
  using type = void(const Context&, Arguments...);
};

#define CRGNN_DECLARE(Signature, name) WithContext<Signature>::type name;
CRGNN_KERNELS(CRGNN_DECLARE)
#undef CRGNN_DECLARE

}  // namespace crgnn::cuda
