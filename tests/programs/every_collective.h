/* A function's body that makes every collective call once, in the form that CALL, COUNT and DISPLACEMENT give.
 * It runs on a ring whose ranks are reversed. Member m's own block is m + 1 ints. */
MPI_Comm reversed, comm;
MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
MPI_Cart_create(reversed, 1, (int[]){RANKS}, (int[]){1}, 0, &comm);
int own = RANKS - rank;
COUNT rising[] = {1, 2, 3, 4}, owns[] = {own, own, own, own}, ones[] = {1, 1, 1, 1};
COUNT of_neighbours[] = {(own + 2) % RANKS + 1, own % RANKS + 1};
DISPLACEMENT places[] = {0, 64, 128, 192};
MPI_Aint addresses[] = {0, 64};
MPI_Datatype doubles[] = {MPI_DOUBLE, MPI_DOUBLE, MPI_DOUBLE, MPI_DOUBLE};

CALL(Barrier, Ibarrier, comm);
CALL(Bcast, Ibcast, in, 10, MPI_INT, 1, comm);
CALL(Reduce, Ireduce, out, in, 11, MPI_INT, MPI_SUM, 2, comm);
CALL(Gather, Igather, out, 12, MPI_INT, in, 12, MPI_INT, 3, comm);
CALL(Scatter, Iscatter, out, 13, MPI_INT, in, 13, MPI_INT, 0, comm);
CALL(Gatherv, Igatherv, out, own, MPI_INT, in, rising, places, MPI_INT, 1, comm);
CALL(Scatterv, Iscatterv, out, rising, places, MPI_INT, in, own, MPI_INT, 2, comm);
CALL(Allreduce, Iallreduce, out, in, 14, MPI_INT, MPI_SUM, comm);
CALL(Allgather, Iallgather, out, 15, MPI_INT, in, 15, MPI_INT, comm);
CALL(Allgatherv, Iallgatherv, out, own, MPI_INT, in, rising, places, MPI_INT, comm);
CALL(Alltoall, Ialltoall, out, 16, MPI_INT, in, 16, MPI_INT, comm);
CALL(Alltoallv, Ialltoallv, out, rising, places, MPI_INT, in, owns, places, MPI_INT, comm);
CALL(Alltoallw, Ialltoallw, out, ones, places, doubles, in, ones, places, doubles, comm);
CALL(Reduce_scatter, Ireduce_scatter, out, in, rising, MPI_INT, MPI_SUM, comm);
CALL(Reduce_scatter_block, Ireduce_scatter_block, out, in, 17, MPI_INT, MPI_SUM, comm);
CALL(Scan, Iscan, out, in, 18, MPI_INT, MPI_SUM, comm);
CALL(Exscan, Iexscan, out, in, 40, MPI_INT, MPI_SUM, comm);
CALL(Neighbor_allgather, Ineighbor_allgather, out, 20, MPI_INT, in, 20, MPI_INT, comm);
CALL(Neighbor_allgatherv, Ineighbor_allgatherv, out, own, MPI_INT, in, of_neighbours, places, MPI_INT, comm);
CALL(Neighbor_alltoall, Ineighbor_alltoall, out, 21, MPI_INT, in, 21, MPI_INT, comm);
CALL(Neighbor_alltoallv, Ineighbor_alltoallv, out, rising, places, MPI_INT, in, ((COUNT[]){2, 1}), places, MPI_INT,
     comm);
CALL(Neighbor_alltoallw, Ineighbor_alltoallw, out, ones, addresses, doubles, in, ones, addresses, doubles, comm);

MPI_Comm_free(&comm);
MPI_Comm_free(&reversed);
#undef CALL
