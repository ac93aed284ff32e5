/* The point-to-point and one-sided cases of known_traffic.c. */

static void ring(void) {
    for (int turn = 0; turn < 10; turn++) {
        MPI_Request request;
        MPI_Isend(out, 1000 * (rank + 1), MPI_BYTE, next, 1, MPI_COMM_WORLD, &request);
        MPI_Recv(in, 4000, MPI_BYTE, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        wait_for(&request);
    }
}

static void split(void) {
    MPI_Comm half = split_by_parity(-rank);
    for (int turn = 0; turn < 5; turn++) {
        if (rank >= 2)
            MPI_Send(out, 512, MPI_BYTE, 1, 2, half);
        else
            MPI_Recv(in, 512, MPI_BYTE, 0, 2, half, MPI_STATUS_IGNORE);
    }
    MPI_Comm_free(&half);
}

static void persistent(void) {
    MPI_Request request;
    if (rank == 0)
        MPI_Send_init(out, 700, MPI_BYTE, 3, 3, MPI_COMM_WORLD, &request);
    else if (rank == 3)
        MPI_Recv_init(in, 700, MPI_BYTE, 0, 3, MPI_COMM_WORLD, &request);
    else
        return;
    start_and_free(&request, 7);
}

/* Its size is 80 bytes, and its extent 296. */
static void vector(void) {
    MPI_Datatype strided;
    MPI_Type_vector(10, 1, 4, MPI_DOUBLE, &strided);
    MPI_Type_commit(&strided);
    if (rank == 1)
        MPI_Send(out, 1, strided, 0, 4, MPI_COMM_WORLD);
    if (rank == 0)
        MPI_Recv(in, 1, strided, 1, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&strided);
}

static void inter(void) {
    MPI_Comm half = split_by_parity(rank), bridge;
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 5, &bridge);
    for (int turn = 0; turn < 2; turn++) {
        if (rank == 0)
            MPI_Send(out, 300, MPI_BYTE, 1, 6, bridge);
        if (rank == 3)
            MPI_Recv(in, 300, MPI_BYTE, 0, 6, bridge, MPI_STATUS_IGNORE);
    }
    MPI_Comm_free(&bridge);
    MPI_Comm_free(&half);
}

static void procnull(void) {
    MPI_Send(out, 999, MPI_BYTE, MPI_PROC_NULL, 7, MPI_COMM_WORLD);
}

/* Twelve ways to send, with 1, 2, 4 and so on bytes, and then an empty message. */
static void modes(void) {
    enum { MESSAGES = 13, BUFFER_BYTES = 1 << 14 };
    static char buffer[BUFFER_BYTES];
    MPI_Request receives[MESSAGES], sends[8];
    MPI_Buffer_attach(buffer, BUFFER_BYTES);
    for (int tag = 0; tag < MESSAGES; tag++)
        MPI_Irecv(in + 4096 * tag, 4096, MPI_BYTE, previous, tag, MPI_COMM_WORLD, &receives[tag]);
    MPI_Pcontrol(-1); /* A level that means nothing must change nothing. */
    MPI_Barrier(MPI_COMM_WORLD);
#define MESSAGE(tag) out, 1 << (tag), MPI_BYTE, next, (tag), MPI_COMM_WORLD
    MPI_Send(MESSAGE(0));
    MPI_Bsend(MESSAGE(1));
    MPI_Ssend(MESSAGE(2));
    MPI_Rsend(MESSAGE(3));
    MPI_Isend(MESSAGE(4), &sends[0]);
    MPI_Ibsend(MESSAGE(5), &sends[1]);
    MPI_Issend(MESSAGE(6), &sends[2]);
    MPI_Irsend(MESSAGE(7), &sends[3]);
    MPI_Send_init(MESSAGE(8), &sends[4]);
    MPI_Bsend_init(MESSAGE(9), &sends[5]);
    MPI_Ssend_init(MESSAGE(10), &sends[6]);
    MPI_Rsend_init(MESSAGE(11), &sends[7]);
    MPI_Startall(4, sends + 4);
    MPI_Send(NULL, 0, MPI_BYTE, next, 12, MPI_COMM_WORLD);
    MPI_Status statuses[MESSAGES];
    MPI_Waitall(8, sends, statuses);
    MPI_Waitall(MESSAGES, receives, statuses);
    for (int index = 4; index < 8; index++)
        MPI_Request_free(&sends[index]);
    void *detached;
    MPI_Buffer_detach(&detached, &(int){0});
}

static void sendrecv(void) {
    MPI_Sendrecv(out, 25, MPI_INT, next, 0, in, 500, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace(in, 5, MPI_DOUBLE, previous, 0, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(out, 7, MPI_BYTE, 0, 0, in, 7, MPI_BYTE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

/* Libraries hand out a freed handle again, here with other members and another size. */
static void reused(void) {
    for (int turn = 0; turn < 2; turn++) {
        MPI_Comm comm;
        MPI_Datatype type;
        int position;
        MPI_Comm_split(MPI_COMM_WORLD, 0, turn ? -rank : rank, &comm);
        MPI_Comm_rank(comm, &position);
        MPI_Type_contiguous(10 + turn, MPI_BYTE, &type);
        MPI_Type_commit(&type);
        MPI_Sendrecv(out, 1, type, (position + 1) % RANKS, 0, in, 1, type, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
        MPI_Type_free(&type);
        MPI_Comm_free(&comm);
    }
}

static void rma(void) {
    MPI_Win window;
    void *base;
    MPI_Win_allocate(8192, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    MPI_Win_fence(0, window);
    if (rank == 0)
        MPI_Put(out, 4096, MPI_BYTE, 2, 0, 4096, MPI_BYTE, window);
    if (rank == 1)
        MPI_Get(in, 2048, MPI_BYTE, 3, 0, 2048, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

/* The window's ranks are reversed, so its rank 0 is world rank 3. */
static void atomics(void) {
    MPI_Comm reversed;
    MPI_Win window;
    MPI_Request request;
    void *base;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    MPI_Win_allocate(8192, 1, MPI_INFO_NULL, reversed, &base, &window);
    if (rank == 0) {
#define INTS(count) (count), MPI_INT
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Accumulate(out, INTS(2), 0, 0, INTS(2), MPI_SUM, window);
        MPI_Get_accumulate(out, INTS(4), in, INTS(4), 0, 100, INTS(4), MPI_SUM, window);
        MPI_Get_accumulate(out, INTS(8), in + 100, INTS(8), 0, 200, INTS(8), MPI_NO_OP, window);
        MPI_Fetch_and_op(out, in + 200, MPI_INT, 0, 300, MPI_SUM, window);
        MPI_Compare_and_swap(out, out + 4, in + 300, MPI_INT, 0, 400, window);
        MPI_Rput(out, INTS(16), 0, 500, INTS(16), window, &request);
        wait_for(&request);
        MPI_Rget(in + 400, INTS(32), 0, 600, INTS(32), window, &request);
        wait_for(&request);
        MPI_Raccumulate(out, INTS(64), 0, 1000, INTS(64), MPI_SUM, window, &request);
        wait_for(&request);
        MPI_Rget_accumulate(out, INTS(128), in + 1000, INTS(128), 0, 2000, INTS(128), MPI_SUM, window, &request);
        wait_for(&request);
        MPI_Win_unlock(0, window);
    }
    MPI_Win_free(&window);
    MPI_Comm_free(&reversed);
}

/* Whatever MPI-IO sends is the library's own. */
static void file(void) {
    MPI_File handle;
    MPI_Offset bytes;
    char name[32]; /* Open MPI names a host-wide semaphore after it. */
    snprintf(name, sizeof name, "known-%d.data", (int)getppid());
    MPI_File_open(MPI_COMM_WORLD, name, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL,
                  &handle);
    MPI_File_write_at_all(handle, 100 * rank, out, 100, MPI_BYTE, MPI_STATUS_IGNORE);
#ifndef OPEN_MPI /* Version 5.0 hangs or crashes here, with or without a tracer. */
    MPI_Request request;
    MPI_File_iread_at_all(handle, 100 * next, in, 100, MPI_BYTE, &request);
    wait_for(&request);
#endif
    MPI_File_get_size(handle, &bytes);
    MPI_File_close(&handle);
}

/* Messages to oneself need no other rank to be running, so the threads really race. */
static void *send_from_thread(void *argument) {
    int tag = *(int *)argument;
    char received[8];
    for (int turn = 0; turn < 2000; turn++)
        MPI_Sendrecv(out, 8, MPI_BYTE, rank, tag, received, 8, MPI_BYTE, rank, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(out, 4, MPI_BYTE, next, tag, received, 8, MPI_BYTE, previous, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

static void threads(void) {
    pthread_t running[THREADS];
    int tags[THREADS];
    for (int index = 0; index < THREADS; index++) {
        tags[index] = 100 + index;
        pthread_create(&running[index], NULL, send_from_thread, &tags[index]);
    }
    for (int index = 0; index < THREADS; index++)
        pthread_join(running[index], NULL);
}

/* More bytes than an int can count. */
static void huge(void) {
    size_t bytes = ((size_t)1 << 31) + 8;
    char *buffer = calloc(bytes, 1);
#if HAS_LARGE_COUNTS
    if (rank == 0)
        MPI_Send_c(buffer, (MPI_Count)bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    if (rank == 1)
        MPI_Recv_c(buffer, (MPI_Count)bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
#else
    if (rank == 0)
        MPI_Send(buffer, (int)(bytes / 8), MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
    if (rank == 1)
        MPI_Recv(buffer, (int)(bytes / 8), MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
#endif
    free(buffer);
}

#if HAS_MPI_4_REQUESTS
static void isendrecv(void) {
    MPI_Request request;
    MPI_Isendrecv(out, 25, MPI_INT, next, 0, in, 25, MPI_INT, previous, 0, MPI_COMM_WORLD, &request);
    wait_for(&request);
    MPI_Isendrecv_replace(in, 5, MPI_DOUBLE, previous, 0, next, 0, MPI_COMM_WORLD, &request);
    wait_for(&request);
}

/* Open MPI 5.0 hangs unless every rank takes part. */
static void partitioned(void) {
    MPI_Request send, receive;
    MPI_Psend_init(out, 4, 50, MPI_INT, next, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &send);
    MPI_Precv_init(in, 4, 50, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &receive);
    for (int turn = 0; turn < 3; turn++) {
        MPI_Start(&receive);
        MPI_Start(&send);
        for (int partition = 0; partition < 4; partition++)
            MPI_Pready(partition, send);
        wait_for(&send);
        wait_for(&receive);
    }
    MPI_Request_free(&send);
    MPI_Request_free(&receive);
}
#endif

#if HAS_LARGE_COUNTS
static void large_counts(void) {
    MPI_Request request;
    MPI_Isend_c(out, 100, MPI_INT, next, 0, MPI_COMM_WORLD, &request);
    MPI_Recv_c(in, 100, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    wait_for(&request);
    MPI_Sendrecv_c(out, 3, MPI_INT, previous, 0, in, 3, MPI_INT, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
#endif
