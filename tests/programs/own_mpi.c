/* Stands in for a program that carries another MPI. Like MPICH it joins through PMI, and runs alone without that.
 * The last rank meets the fate that the argument names. With NO_PMI it stands for an MPI that has none. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int server = -1, rank, size = 1;

/* Gives the answer's last value. */
static const char *ask(const char *format, ...) {
    static char line[2048];
    size_t len = 0;
    va_list words;
    va_start(words, format);
    vdprintf(server, format, words);
    va_end(words);
    do {
        if (read(server, &line[len], 1) != 1) exit(99);
    } while (line[len++] != '\n');
    line[len - 1] = 0;
    if (strstr(line, "rc=-1")) return "none";
    return strrchr(line, '=') + 1;
}

int MPI_Init(void) {
#ifndef NO_PMI
    if (!getenv("PMI_FD")) return 0;
    server = atoi(getenv("PMI_FD")), rank = atoi(getenv("PMI_RANK")), size = atoi(getenv("PMI_SIZE"));
    ask("cmd=init pmi_version=1 pmi_subversion=1\n");
#endif
    return 0;
}

int main(int argc, char **argv) {
    const char *fate = argc > 1 ? argv[1] : "";
    int sum = 0;
    MPI_Init();
    if (server < 0) {
        puts("alone");
        while (strcmp(fate, "wait") == 0) pause();
        if (strcmp(fate, "linger") == 0) sleep(1);
        return 0;
    }
    char *store = strdup(ask("cmd=get_my_kvsname\n"));
    if (strcmp(fate, "release") == 0) ask("cmd=put kvsname=%s key=rmpi-terms-0 value=.03302f3900\n", store);
    if (strcmp(ask("cmd=get kvsname=%s key=rank%d\n", store, rank), "none") != 0) return 98;
    ask("cmd=put kvsname=%s key=rank%d value=%d\n", store, rank, rank + 1);
    ask("cmd=barrier_in\n");
    for (int other = 0; other < size; other++) sum += atoi(ask("cmd=get kvsname=%s key=rank%d\n", store, other));
    printf("sum %d on %s\n", sum, ask("cmd=get kvsname=%s key=PMI_process_mapping\n", store));
    fflush(stdout);
    if (rank == size - 1) {
        if (strcmp(fate, "abort") == 0) ask("cmd=abort exitcode=7\n");
        if (strcmp(fate, "spawn") == 0) ask("mcmd=spawn\nnprocs=1\nendcmd\n");
        if (strcmp(fate, "exit") == 0) return 0;
        if (strcmp(fate, "kill") == 0) raise(SIGKILL);
        if (strcmp(fate, "run") == 0 && system(argv[2]) != 0) return 8;
    }
    ask("cmd=barrier_in\n");
    ask("cmd=finalize\n");
    return 0;
}
