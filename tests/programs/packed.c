/* Shows what a packed program is given. "exit N" ends rank 1 so, "cat" copies rank 0's input, and
   "spawn PROGRAM" starts three ranks of that. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef WITH_LIBRARY
int outer(void);
#endif

int main(int argc, char **argv) {
    int rank, one = 1, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%d ranks of", ranks);
        for (int i = 0; i < argc; i++) printf(" <%s>", argv[i]);
#ifdef WITH_LIBRARY
        printf(" and %d", outer());
#endif
        printf("\n");
        if (argc == 2 && !strcmp(argv[1], "cat")) {
            for (int c; (c = getchar()) != EOF;) fputc(c, stderr);
        }
    }
    if (argc == 3 && !strcmp(argv[1], "spawn")) {
        MPI_Comm children;
        MPI_Comm_spawn(argv[2], MPI_ARGV_NULL, 3, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    }
    MPI_Finalize();
    return rank == 1 && argc == 3 && !strcmp(argv[1], "exit") ? atoi(argv[2]) : 0;
}
