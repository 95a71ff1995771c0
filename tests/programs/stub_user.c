/* Runs for as many seconds as its argument says. With CALLS_MPI it then uses the MPI or the stubs that it has loaded. */
#include <stdlib.h>
#include <unistd.h>

void MPI_Init(int *argc, char ***argv);
void MPI_Finalize(void);

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    sleep((unsigned)atoi(argv[1]));
#ifdef CALLS_MPI
    MPI_Init(&argc, &argv);
    MPI_Finalize();
#endif
    return 0;
}
