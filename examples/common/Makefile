# Makes what a vendor would ship: an archive of relocatable device code, with no device link.
# The toolkit's static runtime is put beside it, so that the examples need not look for it.
ARCH ?= sm_80
NVCC ?= nvcc
CUDA ?= $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
RUNTIME = $(wildcard $(foreach dir,lib64 lib lib/*-linux-gnu targets/*/lib,$(CUDA)/$(dir)/libcudart_static.a))

all: libvendor.a libcudart_static.a

libvendor.a: answer.o twice.o
	$(AR) rcs $@ $^

%.o: %.cu
	$(NVCC) -dc -arch=$(ARCH) -Xcompiler -fPIC $< -o $@

libcudart_static.a:
	ln -sf $(or $(firstword $(RUNTIME)),$(error set CUDA to the toolkit's directory)) $@

clean:
	$(RM) *.o *.a

.PHONY: all clean
