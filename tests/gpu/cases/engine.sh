# The device-link engine: thin LTO, modules that have only PTX, and cubins that are packed apart.
# shellcheck shell=bash disable=SC2154

case_register_limit_under_thin_lto() {
  local lto=(-dc "-gencode=arch=compute_$number,code=lto_$number")
  # The cached run needs the same objects.
  if mkdir "$work/limit"; then
    device "$work/limit/narrow" seven "${lto[@]}" -maxrregcount=32
    device "$work/limit/wide" wide "${lto[@]}"
  fi
  cp "$work"/limit/*.o .
  # The control: without the other file's limit, the kernel does not start.
  nvcc "$arch" -dlto main.o wide.o -o app
  says 'too many resources' ./app
  CUDALD_LTO=thin mends 42 g++ main.o wide.o narrow.o -lcudart
}

case_ptx_modules_on_an_nvcc_line() {
  cudald nvcc "$arch" main.o answer-ptx.o twice-ptx.o -o app
  computes 42
}

case_compressed_cubins() {
  cudald nvcc -t0 -gencode=arch=compute_75,code=sm_75 "-gencode=arch=compute_$number,code=sm_$number" \
    -Xfatbin -compress-all main.o answer-ptx.o twice-ptx.o -o app
  computes 42
}
