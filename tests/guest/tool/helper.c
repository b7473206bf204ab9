/* The two things that guest-tool needs and safe Rust lacks. build.rs embeds this program. */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

__attribute__((noinline, noreturn)) static void *outlive_main(void *unused) {
    (void)unused;
    for (;;)
        __asm__ volatile("");
}

int main(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "make-parent-fifo")) {
        if (!sched_setscheduler(getppid(), SCHED_FIFO, &(struct sched_param){.sched_priority = 50}))
            return 0;
        perror("SCHED_FIFO");
    } else if (argc == 2 && !strcmp(argv[1], "leaderless")) {
        pthread_t thread;
        if (!pthread_create(&thread, NULL, outlive_main, NULL))
            pthread_exit(NULL);
    }
    return 1;
}
