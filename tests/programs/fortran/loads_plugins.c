/* Loads each library that an argument names privately, calls it, and unloads it. */
#include "../check.h"
#include <dlfcn.h>

int main(int argc, char **argv) {
    MPI_Comm parent;
    MPI_Init(NULL, NULL), MPI_Comm_get_parent(&parent), setenv("PROGRAM", argv[0], 1);
    if (parent != MPI_COMM_NULL) CHECK_EQ(argc, 1), MPI_Comm_disconnect(&parent);
    for (int n = 1, faults, len; n < argc; n++) {
        void *library = dlopen(argv[n], RTLD_NOW | RTLD_LOCAL), *buffer;
        if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
        ((void (*)(int *))dlsym(library, "use_sentinels"))(&faults);
        MPI_Buffer_detach(&buffer, &len);
        if (faults || buffer != MPI_BUFFER_AUTOMATIC) return fprintf(stderr, "%s has faults %d\n", argv[n], faults), 1;
        dlclose(library);
    }
    return MPI_Finalize();
}
