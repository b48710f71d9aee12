// Preloaded into cudald, appends the peak of its heap to the file $HEAP_LOG. File mappings and
// child processes do not count.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), __libc_free(void *);
static atomic_long now, peak;

static void *counted(void *block) {
  long total = now += malloc_usable_size(block);
  if (total > peak) peak = total;
  return block;
}

void *malloc(size_t size) { return counted(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }

void *realloc(void *block, size_t size) {
  now -= malloc_usable_size(block);
  return counted(__libc_realloc(block, size));
}

void free(void *block) {
  now -= malloc_usable_size(block);
  __libc_free(block);
}

__attribute__((constructor)) static void spare_children(void) { unsetenv("LD_PRELOAD"); }

__attribute__((destructor)) static void report(void) {
  FILE *log = fopen(getenv("HEAP_LOG"), "a");
  fprintf(log, "%ld\n", (long)peak);
  fclose(log);
}

int execvp(const char *file, char *const argv[]) {
  report();
  return ((int (*)(const char *, char *const[]))dlsym(RTLD_NEXT, "execvp"))(file, argv);
}
