# shellcheck shell=bash
# For the scripts that link against the toolkit of the nvcc on PATH.

# Prints the directory of its libraries.
toolkit_lib() {
  local root
  root=$(dirname "$(dirname "$(realpath "$(command -v nvcc)")")")
  dirname "$(find -L "$root"/{targets,lib64,lib} -name libcudart_static.a -print -quit 2>/dev/null || true)"
}
