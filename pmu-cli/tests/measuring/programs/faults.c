/* Page faults in known places: 2,000 in each of four functions. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGES = 2000, PAGE = 4096 };

static inline __attribute__((always_inline)) void touch(void) {
    volatile char *memory = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, PAGES * PAGE, MADV_NOHUGEPAGE);
    for (int page = 0; page < PAGES; page++)
        memory[page * PAGE] = 1; /* the faults */
}

#ifdef LIBRARY
void in_library(void) { touch(); }
#else
/* Named as C++'s `grid::fill<int>()` and Rust's `demo::in_child` are. */
void *in_thread(void *) __asm__("_ZN4grid4fillIiEEvv");
void in_child(void) __asm__("_ZN4demo8in_child17h0123456789abcdefE");

__attribute__((noinline)) void *in_thread(void *unused) { return touch(), unused; }
__attribute__((noinline)) void in_child(void) { touch(); }
__attribute__((noinline)) void in_main(void) { touch(); }

int main(int argc, char **argv) {
    pthread_t thread;
    /* With an argument, it waits for that file to appear. */
    while (argc > 1 && access(argv[1], F_OK)) usleep(10000);
    in_main();
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    ((void (*)(void))dlsym(dlopen("./library.so", RTLD_NOW), "in_library"))();
    if (fork() == 0) in_child(), _exit(0);
    wait(NULL);
    return 0;
}
#endif
