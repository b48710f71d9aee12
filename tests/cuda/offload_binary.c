/* Stands in for the llvm-offload-binary of LLVM 23, which no registry has beside clang 23. It has
   that release's own library write the file: usage is `-o OUTPUT --image=file=F,KEY=VALUE,...`. */
#include <stdio.h>
#include <string.h>

/* LLVM's SmallVector, StringRef and function_ref. */
struct Vector { char *data; size_t size, capacity; };
struct Text { const char *data; size_t size; };
struct Callback { void (*call)(void); void *state; };

/* llvm::yaml::yaml2ObjectFile. It fills the vector, and then complains that this is no object file. */
void convert(void **result, struct Vector *, struct Text, struct Callback) __asm__(
    "_ZN4llvm4yaml15yaml2ObjectFileERNS_15SmallVectorImplIcEENS_9StringRefENS_12function_refIFvRKNS_5TwineEEEE");

static void ignore(void) {}
static char yaml[1 << 22], binary[1 << 21];

int main(int count, char **args) {
  FILE *text = fmemopen(yaml, sizeof yaml, "w");
  fputs("!Offload\nMembers:\n", text);
  for (int i = 3; i < count; i++) {
    FILE *image = fopen(strtok(args[i] + strlen("--image=file="), ","), "r");
    int first = fgetc(image);
    fprintf(text, "- {OffloadKind: OFK_Cuda, ImageKind: IMG_%s, Content: '", first == 'B' ? "Bitcode" : "Object");
    for (int byte = first; byte != EOF; byte = fgetc(image)) fprintf(text, "%02x", byte);
    fputs("', String: [", text);
    for (char *key; (key = strtok(NULL, "="));) fprintf(text, "{Key: %s, Value: '%s'}, ", key, strtok(NULL, ","));
    fputs("]}\n", text);
  }
  fclose(text);
  struct Vector result = {binary, 0, sizeof binary};
  void *object;
  convert(&object, &result, (struct Text){yaml, strlen(yaml)}, (struct Callback){ignore, NULL});
  return !fwrite(result.data, result.size, 1, fopen(args[2], "w"));
}
