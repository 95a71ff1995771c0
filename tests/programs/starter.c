/* A wrapper that closes its descriptors, and runs a command with an empty environment through the function named. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char *none[] = {NULL}, **command = &argv[2];
    pid_t child = 0;
    int status = 0;
    if (argc < 3) return 2;
    for (int file = 3; file < 256; file++) close(file);
    clearenv();
    if (strcmp(argv[1], "execv") == 0) execv(*command, command);
    if (strcmp(argv[1], "execvp") == 0) execvp(*command, command);
    if (strcmp(argv[1], "execve") == 0) execve(*command, command, none);
    if (strcmp(argv[1], "execvpe") == 0) execvpe(*command, command, none);
    /* More arguments than fit in registers. */
#define LIST "sh", "-c", "[ $2$3$4$5$6$7 = abcdef ] && exec \"$1\"", "sh", *command, "a", "b", "c", "d", "e", "f", NULL
    if (strcmp(argv[1], "execl") == 0 && execl("/nowhere", LIST) == -1) execl("/bin/sh", LIST);
    if (strcmp(argv[1], "execlp") == 0) execlp("sh", LIST);
    if (strcmp(argv[1], "execle") == 0) execle("/bin/sh", LIST, none);
    if (strcmp(argv[1], "fexecve") == 0) fexecve(open(*command, O_RDONLY), command, none);
    if (strcmp(argv[1], "system") == 0) return system(NULL) == 0 || system(*command) != 0;
    if (strcmp(argv[1], "popen") == 0) return pclose(popen(*command, "w")) != 0;
    if (strcmp(argv[1], "posix_spawn") == 0) posix_spawn(&child, *command, NULL, NULL, command, none);
    if (strcmp(argv[1], "posix_spawnp") == 0) posix_spawnp(&child, *command, NULL, NULL, command, none);
    if (strcmp(argv[1], "vfork") == 0 && (child = vfork()) == 0) {
        execv(*command, command);
        _exit(127);
    }
    return child > 0 && wait(&status) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 126;
}
