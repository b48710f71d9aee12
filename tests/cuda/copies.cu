// Kernels that every file has which is compiled from this one. PART is the file's number.
#include <cstdio>
#include <initializer_list>

static __device__ int own;
#ifdef CONSTANT
static __constant__ int setting = PART;
template <int> __global__ void reads_constant(int *out) { *out += setting; }
#endif

static __device__ __noinline__ float helper(float value) { return value / 3.7f; }

// True copies.
template <int> __global__ void plain(int *out) { *out += 1; }
template <int> __global__ void calls(int *out) { *out += helper(*out + 40); }
template <int> __global__ void shares(int *out) {
  __shared__ double values[32];
  values[threadIdx.x] = *out * 1.2345678 / 3.3;
  __syncthreads();
  *out += values[0];
}
template <int> __global__ void dynamic(int *out) {
  extern __shared__ int numbers[];
  numbers[threadIdx.x] = *out;
  __syncthreads();
  *out += numbers[0] % 7;
}
namespace inner {
static __global__ void is_static(int *out) { *out += 2; }
}
using inner::is_static;

// Look-alikes.
template <int> __global__ void differs(int *out) { *out += 100 * PART; }
template <int> __global__ void __launch_bounds__(32 * PART) bounded(int *out) { *out += 3; }
template <int> __global__ void counts(int *out) { *out += own++; }
template <int> __global__ void prints(int *out) {
  if (*out < 0) printf("%d", *out);
}
template <int> __global__ void differs_for_one_gpu(int *out) {
#if __CUDA_ARCH__ < 900
  *out += PART;
#endif
}
namespace cub {
template <typename> __global__ void EmptyKernel() {}
}

#define NAME(part) JOIN(part)
#define JOIN(part) part_##part
extern "C" void NAME(PART)(int *out) {
#ifdef SETS
  cudaFuncSetAttribute(dynamic<0>, cudaFuncAttributeMaxDynamicSharedMemorySize, 1024 * PART);
#endif
#ifdef CONSTANT
  reads_constant<0><<<1, 1>>>(out);
#endif
  for (auto kernel : {plain<0>, calls<0>, shares<0>, dynamic<0>, is_static, differs<0>, bounded<0>, counts<0>, prints<0>,
                      differs_for_one_gpu<0>}) {
    kernel<<<1, 1, 256>>>(out);
  }
  cub::EmptyKernel<void><<<1, 1>>>();
}
