# The row of benches/run for NCCL's own device link, made from the modules inside its library.
# NCCL names a libnccl.so.2 that suits the nvcc on PATH. The default is PyPI's, with CUDA 13.5.
# shellcheck shell=bash disable=SC2154

# fatbins FILE: the offset and the size of each.
fatbins() {
  perl -0777 -ne 'while (/\x50\xed\x55\xba..(.{10})/gs) {
    ($start, $header, $body) = ($-[0], unpack "vQ<", $1);
    print "$start ", $header + $body, "\n";
    pos = $start + $header + $body;
  }' "$1"
}

make_nccl() {
  local library=${NCCL:-wheel/nvidia/nccl/lib/libnccl.so.2} start size
  [ -n "${NCCL:-}" ] || python3 -m pip install --quiet --no-deps --target wheel nvidia-nccl-cu13==2.32.7
  objcopy -O binary -j __nv_relfatbin "$library" code
  fatbins code | while read -r start size; do
    as -o "module$start.o" <<EOF
.section __nv_relfatbin, "a"
.balign 8
0: .incbin "code", $start, $size
.section .nvFatBinSegment, "aw"
.globl __fatbinwrap_$start
__fatbinwrap_$start: .quad 0x1466243b1, 0b, 0
.section __nv_module_id, "a"
.string "_$start"
EOF
  done
  rm -rf code wheel
}

# nccl_link ARCH...: nvcc's arguments, as in NCCL's Makefile.
nccl_link() {
  local arch
  for arch in "$@"; do printf -- '-gencode=arch=compute_%s,code=sm_%s ' "$arch" "$arch"; done
  echo "-Xfatbin -compress-all -L$lib -dlink $PWD/*.o"
}

# once NAME COMMAND: adds its time to `row`, and says so, since this takes minutes.
once() {
  race 1 "$2"
  row[$1]=${times[0]}
  echo "$1: $(ms "${times[0]}") ms" >&2
}

# forget_sm_80 ARCH...: leaves the cache as a link for only those others would, without making them again.
forget_sm_80() {
  local file
  # shellcheck disable=SC2046
  CUDALD_CACHE_DIR=$PWD/sm_80 cudald nvcc $(nccl_link 80) -o app
  for file in sm_80/intermediates-1/*; do rm -f "$CUDALD_CACHE_DIR/${file#sm_80/}"; done
  rm -r sm_80 "$CUDALD_CACHE_DIR"/device-links-1/*.o
  # shellcheck disable=SC2046
  cudald nvcc $(nccl_link "$@") -o app
}

# Two cores link three architectures. More link all, and also run the peers that only matter there.
bench_nccl() {
  local -x PATH=$PATH
  local -A row
  local others=(90 100) link lib=$lib slowest serial=- alone=-
  if [ -z "${NCCL:-}" ]; then
    "$project/scripts/fetch" full
    lib=$project/.toolkits/pip-13.5/nvidia/cu13/lib
    PATH=${lib%lib}bin:$PATH
  fi
  enter nccl
  if (($(nproc) > 2)); then
    mapfile -t others < <(cuobjdump -lelf module0.o | grep -oP 'sm_\K\w+(?=.cubin)' | grep -vx 80 | sort -nu)
  fi
  link=$(nccl_link 80 "${others[@]}")
  (($(nproc) <= 2)) || once nvcc "nvcc $link"
  once threads "keep_app by-nvcc nvcc -t0 $link"
  once cold "cold env CUDALD_TRACE=debug cudald nvcc $link"
  cmp app by-nvcc
  slowest=$(grep -oP 'ran in .*nvlink .*--arch=\K\w+' "$work/errors" | tail -1)
  once cached "cudald nvcc $link"
  cmp app by-nvcc
  forget_sm_80 "${others[@]}"
  once added "cudald nvcc $link"
  cmp app by-nvcc
  if (($(nproc) > 2)); then
    once alone "nvlink --arch=$slowest -L$lib -lcudadevrt *.o"
    serial=$(ms "${row[nvcc]}") alone="$(ms "${row[alone]}") ($slowest)"
  fi
  times=("${row[threads]}" "${row[cold]}" "${row[cached]}" "${row[added]}")
  heading 'NCCL for | CUDA | nvcc | nvcc -t0 | Slowest nvlink alone | cudald, empty cache | cached | sm_80 added'
  echo "| 80 ${others[*]} | $(nvcc_release) | $serial | $(ms "${times[0]}") | $alone | $(gain 0 1) | $(gain 0 2) | $(gain 0 3) |"
}
