/* A wrapper that closes its descriptors, and runs a command with an empty environment through the function named. */
#define _GNU_SOURCE
#include <spawn.h>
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
    if (strcmp(argv[1], "posix_spawn") == 0) posix_spawn(&child, *command, NULL, NULL, command, none);
    if (strcmp(argv[1], "posix_spawnp") == 0) posix_spawnp(&child, *command, NULL, NULL, command, none);
    if (strcmp(argv[1], "vfork") == 0 && (child = vfork()) == 0) {
        execv(*command, command);
        _exit(127);
    }
    return child > 0 && wait(&status) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 126;
}
