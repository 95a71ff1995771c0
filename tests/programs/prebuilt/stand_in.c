/* As witness.c, for Open MPI's binary interface and without its header. */
#include <stdio.h>

extern char ompi_mpi_comm_world[512], ompi_mpi_int[512], ompi_mpi_op_sum[2048];
int MPI_Init(int *, char ***), MPI_Finalize(void), MPI_Get_library_version(char *, int *);
int MPI_Allreduce(const void *, void *, int, void *, void *, void *);

int main(void) {
    char version[256];
    int len, ranks = 1;
    MPI_Init(NULL, NULL);
    MPI_Get_library_version(version, &len);
    MPI_Allreduce((void *)1, &ranks, 1, ompi_mpi_int, ompi_mpi_op_sum, ompi_mpi_comm_world);
    printf("%.4s with %d\n", version, ranks);
    return MPI_Finalize();
}
