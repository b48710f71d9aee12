# A shrunk program prints what the original prints. tests/gpu/shrink/run tries many more, and PyTorch.
# shellcheck shell=bash disable=SC2154

fatbin_bytes() { size -A "$1" | awk '/^(.nv_fatbin|__nv_relfatbin) / { sum += $2 } END { print sum }'; }

# prints_the_same ORIGINAL COPY...: each copy has less device code, and does so with lazy and with eager loading.
prints_the_same() {
  local copy loading
  "./$1" >expected
  for copy in "${@:2}"; do
    [ "$(fatbin_bytes "$copy")" -lt "$(fatbin_bytes "$1")" ]
    for loading in LAZY EAGER; do CUDA_MODULE_LOADING=$loading "./$copy" | cmp - expected; done
  done
}

# tables NAME FLAGS...: makes NAME.o of tables.cu. The three runs of a case share it.
tables() {
  [ -e "$work/$1.o" ] || device "$work/$1" tables -c "${@:2}"
  cp "$work/$1.o" .
}

case_shrink_tables() {
  tables even -DWAYS=0x15555 -lineinfo "-gencode=arch=compute_$number,code=sm_$number"
  g++ even.o -lcudart -ldl -o big
  cudald shrink --remove unused,debug --compress big after
  CUDALD_REMOVE=unused cudald g++ even.o -lcudart -ldl -o at
  prints_the_same big after at
}

case_shrink_tables_in_ptx() {
  tables odd -DWAYS=0x2aaaa -lineinfo -gencode=arch=compute_75,code=compute_75
  g++ odd.o -lcudart_static -ldl -o big
  cudald shrink --remove unused,debug --compress big small
  prints_the_same big small
}

# The host reads table6. Were the proof wrong, the program must fail rather than print another number.
case_shrink_backstop() {
  tables hosted -DWAYS=0x40 "$arch"
  cudald shrink --step --remove unused --tables table6 hosted.o wrong.o
  g++ wrong.o -lcudart -ldl -o app
  broken ./app
}

case_shrink_superseded_cubins() {
  dlink answer.o twice.o -o dlink.o
  g++ main.o dlink.o answer.o twice.o -lcudart -o big
  cudald shrink big small
  prints_the_same big small
}
