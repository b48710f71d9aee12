# Generates the workloads of benches/run. Each function fills the current directory.
# shellcheck shell=bash disable=SC2154

FOUR_ARCHS=(-gencode=arch=compute_{80\,code=sm_80,86\,code=sm_86,89\,code=sm_89,90\,code=sm_90})

# kernels NAME COUNT [FUNCTION]: a file of template kernels that call a function of another file.
kernels() {
  cat >"$1.cu" <<EOF
#ifndef GRID
#define GRID 1
#endif
extern __device__ float scale(float), weigh(float), dispatch(float);
template <int N> __noinline__ __device__ float power(float x) { return powf(scale(x), N); }
template <int N> __global__ void $1(float *data, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float x = data[i % size];
#pragma unroll
  for (int step = 1; step <= 26; step++) x = x * data[(i + step * N) & 1023] + __sinf(x + step + N);
  data[i] = ${3:-scale}(x);
}
template <int N> void launch_$1(float *data) {
  $1<N><<<GRID, 32>>>(data, 1024);
  if constexpr (N > 1) launch_$1<N - 1>(data);
}
void run_$1(float *data) { launch_$1<$2>(data); }
EOF
}

# program FILES KERNELS FLAGS...: that many files of that many kernels, and one with main.
program() {
  local n
  for n in $(seq "$1"); do kernels "file$n" "$2"; done
  echo '__device__ float scale(float x) { return 2 * x; } int main() {}' >main.cu
  printf '%s\n' ./*.cu | xargs -P "$(nproc)" -n1 nvcc -std=c++17 -dc "${@:3}"
}

make_large() { program 16 40 "${FOUR_ARCHS[@]}"; }
make_small() { program 1 2 -arch=sm_80; }

# edit FILE: puts another version of it into edited/.
edit() {
  mkdir -p edited
  sed 's/step <= 26/step <= 25/' "$1" >"edited/$1"
}

make_ptx() {
  program 16 20 -gencode=arch=compute_80,code=compute_80
  edit file16.cu
  nvcc -std=c++17 -dc -gencode=arch=compute_80,code=compute_80 edited/file16.cu -o edited/file16.o
}

# timed_program KERNELS FUNCTION...: LTO code in one file for each function, and a main that prints the
# microseconds that all kernels take. edited/ gets another version of the last file.
timed_program() {
  local n=0 function declarations='' calls=''
  for function in "${@:2}"; do
    kernels "file$((++n))" "$1" "$function"
    declarations+="void run_file$n(float *); "
    calls+="run_file$n(data); "
  done
  edit "file$n.cu"
  cat >main.cu <<EOF
#include <cstdio>
$declarations
void prepare();
int main() {
  float *data, best = 1e9, time;
  cudaMalloc(&data, GRID * 32 * sizeof *data);
  cudaEvent_t start, end;
  cudaEventCreate(&start), cudaEventCreate(&end);
  prepare();
  for (int round = 0; round < 9; round++) {
    cudaMemset(data, 0, GRID * 32 * sizeof *data);
    cudaEventRecord(start);
    $calls
    cudaEventRecord(end), cudaEventSynchronize(end), cudaEventElapsedTime(&time, start, end);
    best = fminf(best, time);
  }
  printf("%.0f\n", best * 1000);
  return cudaGetLastError();
}
EOF
  printf '%s\n' ./*.cu edited/*.cu | sed 's/\(.*\)cu$/& -o \1o/' |
    xargs -P "$(nproc)" -L1 nvcc -std=c++17 -dc -DGRID=65536 "-gencode=arch=compute_$GPU,code=lto_$GPU"
}

make_thin() {
  echo '__device__ float scale(float x) { return 2 * x; } void prepare() {}' >helpers.cu
  timed_program 40 scale{,,,}{,,,}
}

# A third of its files share a constant, a third make virtual calls, and a third share a template.
make_tangled() {
  cat >helpers.cu <<'EOF'
__device__ float scale(float x) { return 2 * x; }
__constant__ float weights[4] = {1, 2, 3, 4};
__device__ float weigh(float x) { return x * weights[threadIdx.x % 4]; }
struct Step { virtual __device__ float apply(float x) { return x + 1; } };
__device__ Step *step;
__device__ float dispatch(float x) { return step->apply(x); }
__global__ void make_step() { step = new Step; }
void prepare() { make_step<<<1, 1>>>(); }
EOF
  timed_program 20 'power<3>'{,,,} weigh{,,,} dispatch{,,,}
}

# clones TEMPLATE COUNT: copies with 00000 in their symbols changed to a number of their own.
clones() {
  perl -0777 -ne 'for $n (10001 .. 10000 + '"$2"') { open OUT, ">", "clone$n.o"; print OUT s/clone00000/clone$n/gr }' "$1"
}

make_many() {
  echo 'int main() {}' | gcc -xc -c - -o main.o
  echo 'int clone00000(int x) { return 3 * x; }' | gcc -xc -c - -o template
  clones template 20000
  printf '%s\n' ./*.o >objects
  echo 'void LLVMContextCreate(); int main(int count) { if (count > 9) LLVMContextCreate(); }' | gcc -w -xc -c - -o uses-llvm
}

# 3,000 members of 100 functions, which are all linked.
make_archives() {
  seq -f 'int clone00000_%g(int x) { return 3 * x; }' 100 | gcc -xc -c -ffunction-sections - -o template
  clones template 3000
  { seq -f 'clone%g_1();' 10001 13000 | sed '1i int main() {'; echo '}'; } | gcc -xc -std=c89 -w -c - -o main.o
  ar rcs large.a clone*.o
  ar rcsT thin.a clone*.o
}

# Archives of modules, each with a device link that is to follow it on the line.
make_members() {
  local count
  echo '__global__ void clone00000(int *out) { *out = 1; }' >clone00000.cu
  nvcc -dc -gencode=arch=compute_80,code=sm_80 --no-compress clone00000.cu -o template
  echo 'int main() {}' | gcc -xc -c - -o main.o
  for count in 300 3000; do
    clones template $count
    ar rcs lib$count.a clone*.o
    nvcc -arch=sm_80 -dlink clone*.o -o dlink$count.o
  done
}

make_plain() {
  echo 'int main() {}' >main.cpp
  cat >clone00000.cpp <<'EOF'
#include <string>
#include <vector>
std::string clone00000(const std::vector<std::string> &words) {
  std::string all;
  for (auto &word : words) all += word;
  return all;
}
EOF
  g++ -O1 -c main.cpp
  g++ -O1 -c clone00000.cpp -o template
  clones template 2000
}

make_cublas() {
  gcc -I "$lib/../include" -c "$project"/tests/cuda/{main,blas}.c
}

make_modules() {
  kernels clone00000 2
  echo '__device__ float scale(float x) { return 2 * x; } int main() {}' >main.cu
  nvcc -dc -arch=sm_80 main.cu
  nvcc -std=c++17 -dc -gencode=arch=compute_80,code=sm_80 --no-compress clone00000.cu -o template
  clones template 300
}
