# Makes what a vendor would ship: an archive of relocatable device code, with no device link.
# The toolkit's static runtime is put beside it, so that the examples need not look for it.
ARCH ?= sm_80
NVCC ?= nvcc
CUDA ?= $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
RUNTIME = $(wildcard $(foreach dir,lib64 lib lib/*-linux-gnu targets/*/lib,$(CUDA)/$(dir)/libcudart_static.a))
ARCHIVES = libvendor.a libcudart_static.a
# Bazel reads nothing outside its workspace, so that example gets a link to each.
FOR_BAZEL = $(if $(wildcard ../bazel),$(addprefix ../bazel/,$(ARCHIVES)))

all: $(ARCHIVES) $(FOR_BAZEL)

libvendor.a: answer.o twice.o
	$(AR) rcs $@ $^

%.o: %.cu
	$(NVCC) -dc -arch=$(ARCH) -Xcompiler -fPIC $< -o $@

libcudart_static.a:
	ln -sf $(or $(firstword $(RUNTIME)),$(error set CUDA to the toolkit's directory)) $@

../bazel/%.a: %.a
	ln -sf ../common/$< $@

clean:
	$(RM) *.o *.a $(FOR_BAZEL)

.PHONY: all clean
