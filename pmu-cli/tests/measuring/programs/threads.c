/* Awkward uses of threads. The first argument names one. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, RELAY = 400, PAGES = 100 };

static int legs;

__attribute__((noinline)) static void touch(void) {
    volatile char *memory = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int page = 0; page < PAGES; page++)
        memory[page * PAGE] = 1;
    munmap((void *)memory, PAGES * PAGE);
}

static void start(void *(*work)(void *)) {
    pthread_t thread;
    while (pthread_create(&thread, NULL, work, NULL))
        ;
    pthread_detach(thread);
}

/* Starts its successor and ends. Once the file `go` exists, 400 of them take 100 faults each. */
static void *relay(void *unused) {
    if (!access("go", F_OK)) {
        touch();
        if (++legs == RELAY)
            exit(0);
    }
    start(relay);
    return unused;
}

static void *outlive(void *unused) {
    while (access("go", F_OK))
        usleep(1000);
    touch();
    exit(0);
    return unused;
}

int main(int argc, char **argv) {
    start(argc > 1 && !strcmp(argv[1], "relay") ? relay : outlive);
    pthread_exit(NULL);
}
