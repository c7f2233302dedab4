cmake_minimum_required(VERSION 3.24)
project(crgnn LANGUAGES CXX)

if(MSVC)
  message(FATAL_ERROR "crgnn's kernels need GCC or Clang. On Windows, install it under WSL.")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_C NB_STATIC csrc/bindings.cpp csrc/threads.cpp)
target_include_directories(_C PRIVATE csrc)
file(GLOB cpu_kernels CONFIGURE_DEPENDS csrc/cpu/*.cpp)

# Compiles every CPU kernel into the namespace crgnn::<isa>, with the flags that follow.
function(add_instruction_set isa)
  add_library(${isa} OBJECT ${cpu_kernels})
  target_include_directories(${isa} PRIVATE csrc)
  target_compile_definitions(${isa} PRIVATE CRGNN_ISA=${isa})
  target_compile_options(${isa} PRIVATE -Wall -Wextra -ffp-contract=fast -fno-math-errno ${ARGN})
  target_link_libraries(_C PRIVATE ${isa})
endfunction()

# Narrowest first: the linker keeps the first copy of an inline function that the sets share,
# and that copy must run on every CPU.
add_instruction_set(portable)
# Vector instructions would not help these, so one copy serves.
target_sources(portable PRIVATE csrc/host/sampler.cpp csrc/host/windows.cpp csrc/host/decimals.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CRGNN_PORTABLE_ONLY)
  set(avx2_flags -mavx2 -mfma -mf16c)
  add_instruction_set(avx2 ${avx2_flags})
  add_instruction_set(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  target_compile_definitions(_C PRIVATE CRGNN_X86)
endif()

# setup.py finds nvcc and chooses the architectures.
if(CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  file(GLOB cuda_kernels CONFIGURE_DEPENDS csrc/cuda/*.cu)
  add_library(cuda_kernels OBJECT ${cuda_kernels})
  target_include_directories(cuda_kernels PRIVATE csrc)
  target_compile_options(cuda_kernels PRIVATE --extended-lambda --expt-relaxed-constexpr
                         -Xfatbin=-compress-all)
  if(CRGNN_FAIL_ON_SPILLS)
    target_compile_options(cuda_kernels PRIVATE
                           -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error)
  endif()
  # A private, static runtime: the module imports with no driver, beside any build of torch.
  target_link_libraries(_C PRIVATE cuda_kernels CUDA::cudart_static)
  target_link_options(_C PRIVATE LINKER:--exclude-libs,ALL)
  target_compile_definitions(_C PRIVATE CRGNN_CUDA)
endif()
