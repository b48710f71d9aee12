# Generates the workloads of benches/run. Each function fills the current directory.
# shellcheck shell=bash disable=SC2154

FOUR_ARCHS=(-gencode=arch=compute_{80\,code=sm_80,86\,code=sm_86,89\,code=sm_89,90\,code=sm_90})

# kernels NAME COUNT: a file of template kernels that call a function of another file.
kernels() {
  cat >"$1.cu" <<EOF
extern __device__ float scale(float);
template <int N> __global__ void $1(float *data, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float x = data[i % size];
#pragma unroll
  for (int step = 1; step <= 26; step++) x = x * data[(i + step * N) & 1023] + __sinf(x + step + N);
  data[i] = scale(x);
}
template <int N> void launch_$1(float *data) {
  $1<N><<<1, 32>>>(data, 1024);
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
make_lto() { program 4 10 -gencode=arch=compute_80,code=lto_80; }

# clones TEMPLATE COUNT: copies with 00000 in their symbols changed to a number of their own.
clones() {
  local n
  for n in $(seq -w 10001 $((10000 + $2))); do LC_ALL=C sed "s/clone00000/clone$n/g" "$1" >"clone$n.o"; done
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
