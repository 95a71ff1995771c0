/* A rank of `rmpirun smoke-test` or `rmpirun bench` in a job across nodes. See src/selftest/rank/mod.rs. */
int rmpi_selftest(void);

int main(void) { return rmpi_selftest(); }
