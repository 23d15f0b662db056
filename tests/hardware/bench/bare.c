// The least that any monitor costs: it opens NVML, and waits.

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
  void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  int (*init)(void) = library ? (int (*)(void))dlsym(library, "nvmlInit_v2") : NULL;
  if (!init || init() != 0) {
    puts("NVML cannot start");
    return 1;
  }
  puts("NVML is open");
  fflush(stdout);
  for (;;) pause();
}
