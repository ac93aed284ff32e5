/* Each OpenMP thread of each rank prints: rank, thread, host, ranks that share its memory, and its CPU list. */
#include <mpi.h>
#include <omp.h>
#include <stdio.h>
#include <unistd.h>

static void read_cpu_list(char list[256]) {
    char line[4096];
    FILE *status = fopen("/proc/thread-self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (sscanf(line, "Cpus_allowed_list: %255s", list) == 1)
            break;
    if (status)
        fclose(status);
}

int main(int argc, char **argv) {
    int provided, rank, sharing;
    char host[256] = "";
    MPI_Comm node;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &sharing);
    gethostname(host, sizeof host - 1);
#pragma omp parallel
    {
        char list[256] = "?";
        read_cpu_list(list);
#pragma omp critical
        {
            printf("where %d %d %s %d %s\n", rank, omp_get_thread_num(), host, sharing, list);
            fflush(stdout);
        }
    }
    MPI_Comm_free(&node);
    MPI_Finalize();
    return 0;
}
