// One file of a program. The bits of CHOICES decide which of its kernels are like those of other files.
#include <cuda_runtime.h>
#ifdef WITH_THRUST
#include <thrust/device_ptr.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#endif

#define CHOICE(bit) (CHOICES >> (bit) & 1)
void add_part(unsigned (*part)());

static __device__ unsigned own = FILE_NUMBER;
static __device__ __noinline__ unsigned helper(unsigned value) { return value * 7 + CHOICE(0); }
static __device__ __noinline__ unsigned counter() { return own++; }

template <int N> __global__ void plain(unsigned *out) { *out = *out * 31 + N; }
template <int> __global__ void differs(unsigned *out) { *out = *out * 31 + CHOICE(1); }
template <int> __global__ void callee_differs(unsigned *out) { *out = helper(*out); }
template <int> __global__ void number_differs(unsigned *out) { *out = (*out % 9973) * (CHOICE(2) ? 1.2345678 : 2.3456789) / 3.3; }
template <int> __global__ void counts(unsigned *out) { *out = *out * 31 + own++; }
template <int> __global__ void callee_counts(unsigned *out) { *out = *out * 31 + counter(); }
template <int> __global__ void __launch_bounds__(CHOICE(3) ? 32 : 64) bounded(unsigned *out) { atomicAdd(out, 1); }
template <int> __global__ void shares(unsigned *out) {
  __shared__ unsigned values[CHOICE(4) ? 32 : 64];
  values[threadIdx.x] = *out + threadIdx.x;
  __syncthreads();
  if (threadIdx.x == 0) *out = values[31] + sizeof values;
}
template <int> __global__ void dynamic(unsigned *out) {
  extern __shared__ unsigned numbers[];
  numbers[threadIdx.x] = *out * 3;
  __syncthreads();
  *out = numbers[0];
}
static __global__ void is_static(unsigned *out) { *out = *out * 31 + 5; }
#if CHOICE(5) && CHOICE(6)
static __constant__ unsigned setting = FILE_NUMBER;
static __device__ __noinline__ unsigned read(const unsigned *address) { return *address; }
template <int> __global__ void reads_constant(unsigned *out) { *out = *out * 31 + read(*out == 12345 ? out : &setting); }
#endif

static unsigned run() {
  unsigned *out, value = 1;
  if (cudaMallocHost(&out, 4096 * sizeof *out) != cudaSuccess) return 0;
  *out = value;
  plain<0><<<1, 1>>>(out);
  plain<1 + CHOICE(7)><<<1, 1>>>(out);
  differs<0><<<1, 1>>>(out);
  callee_differs<0><<<1, 1>>>(out);
  number_differs<0><<<1, 1>>>(out);
  counts<0><<<1, 1>>>(out);
  callee_counts<0><<<1, 1>>>(out);
  bounded<0><<<1, 32>>>(out);
  shares<0><<<1, 32>>>(out);
  is_static<<<1, 1>>>(out);
#if CHOICE(5) && CHOICE(6)
  reads_constant<0><<<1, 1>>>(out);
#endif
  dynamic<0><<<1, 1, 64>>>(out);
  if (cudaGetLastError() != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess) return 0;
  value = *out;
#ifdef WITH_THRUST
  for (int i = 0; i < 4096; ++i) out[i] = (value + i * 2654435761u) % 100;
  auto first = thrust::device_pointer_cast(reinterpret_cast<int *>(out));
  thrust::sort(first, first + 4096);
  thrust::inclusive_scan(first, first + 4096, first);
  value += thrust::reduce(first, first + 4096);
#endif
  cudaFreeHost(out);
  return value | 1;
}

// Some files launch their kernels before later files have registered theirs.
static unsigned early = CHOICE(8) ? run() : 1;
static int is_added = (add_part([] { return early ? run() * early : 0; }), 0);
