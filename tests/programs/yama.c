/* A preloaded stand-in for Yama, which the kernel at hand may lack. It tells on stderr what a rank asks of it.
 *
 * With YAMA_SCOPE=1 a process may reach another only if it descends from the one that this other has named, in a
 * file of the folder YAMA_FOLDER. With any other scope it never may. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* The number that `format` finds in a file, or zero. */
static int number_in(const char *folder, int pid, const char *name, const char *format) {
    char path[4096];
    int number = 0;
    snprintf(path, sizeof path, "%s/%d%s", folder, pid, name);
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, format, &number) != 1) number = 0;
    if (file) fclose(file);
    return number;
}

int prctl(int option, ...) {
    va_list list;
    unsigned long words[4];
    va_start(list, option);
    for (int i = 0; i < 4; i++) words[i] = va_arg(list, unsigned long);
    va_end(list);
    if (option == PR_SET_PTRACER) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%d", getenv("YAMA_FOLDER"), getpid());
        FILE *file = fopen(path, "w");
        if (!file || fprintf(file, "%d", (int)words[0]) < 0 || fclose(file)) abort();
        fprintf(stderr, "yama: names %s\n", words[0] == (unsigned long)getppid() ? "its parent" : "another");
    }
    return syscall(SYS_prctl, option, words[0], words[1], words[2], words[3]);
}

static int admits(pid_t target) {
    int named = atoi(getenv("YAMA_SCOPE")) == 1 ? number_in(getenv("YAMA_FOLDER"), target, "", "%d") : 0;
    for (int pid = getpid(); pid > 0; pid = number_in("/proc", pid, "/stat", "%*d (%*[^)]) %*c %d"))
        if (pid == named || target == getpid()) return 1;
    fputs("yama: refuses\n", stderr);
    errno = EPERM;
    return 0;
}

#define GUARDED(name)                                                                                               \
    ssize_t name(pid_t pid, const struct iovec *here, unsigned long heres, const struct iovec *there,               \
                 unsigned long theres, unsigned long flags) {                                                       \
        return admits(pid) ? syscall(SYS_##name, pid, here, heres, there, theres, flags) : -1;                      \
    }
GUARDED(process_vm_readv)
GUARDED(process_vm_writev)
