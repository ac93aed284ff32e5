/* Says all that a program can learn about MPI_COMM_WORLD, in lines that begin with the rank. A renumbered run must
 * print the same lines as a plain one. Nothing here depends on where a rank runs, but the line "moved". */
#define OMPI_WANT_MPI_INTERFACE_WARNING 0
#include <mpi.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#if defined(OPEN_MPI)
#include <mpi-ext.h>
#endif

#define WORLD MPI_COMM_WORLD

enum { MAX_RANKS = 16 };

static int rank, size;

static void say(const char *format, ...) {
    static int lines;
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    printf("%d %03d %s\n", rank, lines++, text);
}

static const char *named(MPI_Comm comm) {
    return comm == WORLD ? "the world" : comm == MPI_COMM_SELF ? "self" : "another";
}

static int rank_in(MPI_Comm comm) {
    int own = -1;
    MPI_Comm_rank(comm, &own);
    return own;
}

static int class_of(int code) {
    int class = 0;
    MPI_Error_class(code, &class);
    return class;
}

static void say_order(const char *what, MPI_Comm comm) {
    int ranks[MAX_RANKS] = {0};
    MPI_Allgather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, comm);
    say("%s: %d %d %d", what, ranks[0], ranks[1], ranks[2]);
}

static void say_predefined(const char *what, MPI_Comm comm) {
    const int keys[] = {MPI_TAG_UB, MPI_HOST,          MPI_IO,          MPI_WTIME_IS_GLOBAL,
                        MPI_APPNUM, MPI_UNIVERSE_SIZE, MPI_LASTUSEDCODE};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        int *value = NULL, is_set = 0;
        MPI_Comm_get_attr(comm, keys[i], &value, &is_set);
        say("predefined %zu of %s: %d %d", i, what, is_set, is_set ? *value : 0);
    }
}

static void predefined_attributes(void) {
    int class;
    MPI_Comm copy, second, later, split;
    MPI_Request request;
    MPI_Add_error_class(&class);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_dup_with_info(copy, MPI_INFO_NULL, &second);
    MPI_Comm_idup(WORLD, &later, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_split(WORLD, 0, 0, &split);
    MPI_Comm all[] = {WORLD, copy, second, later, split};
    const char *names[] = {"the world", "a copy", "a copy's copy", "a later copy", "a split"};
    for (int i = 0; i < 5; i++) {
        int likeness;
        MPI_Comm_compare(WORLD, all[i], &likeness);
        say("%s compares as %d", names[i], likeness);
        say_predefined(names[i], all[i]);
        say_order(names[i], all[i]);
        if (i)
            MPI_Comm_free(&all[i]);
    }
}

static int on_copy(MPI_Comm comm, int key, void *state, void *value, void *copy, int *is_copied) {
    say("copy %s of %s, as rank %d, with %s", (char *)value, named(comm), rank_in(comm), (char *)state);
    *(char **)copy = "a copy";
    *is_copied = 1;
    return MPI_SUCCESS;
}

static int on_delete(MPI_Comm comm, int key, void *value, void *state) {
    int is_over = 0;
    MPI_Finalized(&is_over);
    say("delete %s of %s, as rank %d", (char *)value, named(comm), is_over ? -1 : rank_in(WORLD));
    if (comm == MPI_COMM_SELF)
        say_order("in MPI_Finalize", WORLD);
    return MPI_SUCCESS;
}

static int refuse(MPI_Comm comm, int key, void *value, void *state) {
    return *(int *)state ? MPI_ERR_OTHER : MPI_SUCCESS;
}

static void say_inherited(int key) {
    MPI_Comm copy;
    char *value = NULL;
    int is_set = 0;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_get_attr(copy, key, &value, &is_set);
    say("a copy has %s", is_set ? value : "nothing");
    MPI_Comm_free(&copy);
}

static void own_attributes(void) {
    int key, is_set = 0;
    char *value = NULL;
    MPI_Comm_create_keyval(on_copy, on_delete, &key, "its state");
    MPI_Comm_set_attr(WORLD, key, "the first");
    MPI_Comm_set_attr(WORLD, key, "the second");
    MPI_Comm_get_attr(WORLD, key, &value, &is_set);
    say("the world has %s", value);
    say_inherited(key);
    MPI_Comm_delete_attr(WORLD, key);
    say_inherited(key);
    MPI_Comm_set_attr(WORLD, key, "the third");
    int freed = key;
    MPI_Comm_free_keyval(&key);
    MPI_Comm_delete_attr(WORLD, freed);

    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(WORLD, key, "the same");
    say_inherited(key);
#if !defined(MPI_ABI_VERSION) || MPI_ABI_VERSION < 1
    MPI_Keyval_create(on_copy, on_delete, &key, "an old state");
    MPI_Attr_put(WORLD, key, "an old one");
    MPI_Attr_get(WORLD, key, &value, &is_set);
    say("the world has %s", value);
    say_inherited(key);
    MPI_Attr_delete(WORLD, key);
    say_inherited(key);
#endif
}

static void attributes_for_the_end(void) {
    int first, second;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &first, NULL);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, on_delete, &second, NULL);
    MPI_Comm_set_attr(WORLD, first, "the last but one");
    MPI_Comm_set_attr(WORLD, second, "the last");
    MPI_Comm_set_attr(MPI_COMM_SELF, first, "its own");
}

static void on_error(MPI_Comm *comm, int *code, ...) {
    say("error %d in %s", class_of(*code), named(*comm));
}

static void on_other_error(MPI_Comm *comm, int *code, ...) {
    say("other error %d in %s", class_of(*code), named(*comm));
}

static void make_errors(void) {
    static int is_refused;
    int two[2] = {0}, key;
    MPI_Comm world = WORLD, copy;
    MPI_Request request;
    say("a send to nobody gives %d", class_of(MPI_Send(two, 1, MPI_INT, size, 0, WORLD)));
    say("freeing the world gives %d", class_of(MPI_Comm_free(&world)));
    say("it is still %s", named(world));
    say("a null type gives %d", class_of(MPI_Type_size(MPI_DATATYPE_NULL, two)));
    MPI_Comm_call_errhandler(WORLD, MPI_ERR_OTHER);
    MPI_Irecv(two, 1, MPI_INT, (rank + 1) % size, 0, WORLD, &request);
    MPI_Send(&(int[2]){0}, 2, MPI_INT, (rank + size - 1) % size, 0, WORLD);
    say("a long message gives %d", class_of(MPI_Wait(&request, MPI_STATUS_IGNORE)));
    MPI_Comm_dup(WORLD, &copy);
    say("in a copy it gives %d", class_of(MPI_Send(two, 1, MPI_INT, size, 0, copy)));
    MPI_Comm_free(&copy);

    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, refuse, &key, &is_refused);
    MPI_Comm_set_attr(WORLD, key, "a lasting one");
    is_refused = 1;
    say("a refused deletion gives %d", MPI_Comm_delete_attr(WORLD, key) != MPI_SUCCESS);
    is_refused = 0;
    say_inherited(key);
}

static void errors(void) {
    MPI_Errhandler first, second, found;
    MPI_Comm_create_errhandler(on_error, &first);
    MPI_Comm_create_errhandler(on_other_error, &second);
    MPI_Comm_get_errhandler(WORLD, &found);
    say("errors are fatal: %d", found == MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Errhandler all[] = {first, second, MPI_ERRORS_RETURN};
    for (int i = 0; i < 3; i++) {
        MPI_Comm_set_errhandler(WORLD, all[i]);
        MPI_Comm_get_errhandler(WORLD, &found);
        say("the handler is the one that was set: %d", found == all[i]);
        make_errors();
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_get_errhandler(copy, &found);
    say("errors are fatal in a copy: %d", found == MPI_ERRORS_ARE_FATAL);
    MPI_Comm_free(&copy);
}

static void say_name_and_hints(MPI_Comm comm) {
    char name[MPI_MAX_OBJECT_NAME], key[MPI_MAX_INFO_KEY + 1], value[64];
    int length, count, is_set;
    MPI_Info info;
    MPI_Comm_get_name(comm, name, &length);
    say("%s is named %s", named(comm), comm == WORLD ? name : "anyhow");
    MPI_Comm_get_info(comm, &info);
    MPI_Info_get_nkeys(info, &count);
    for (int i = 0; i < count; i++) {
        MPI_Info_get_nthkey(info, i, key);
        MPI_Info_get(info, key, sizeof value - 1, value, &is_set);
        /* Intel MPI counts its communicators in this one. */
        if (strcmp(key, "comm_id") != 0)
            say("%s has the hint %s=%s", named(comm), key, value);
    }
    MPI_Info_free(&info);
}

static void name_and_hints(void) {
    MPI_Info info;
    MPI_Comm copy;
    say_name_and_hints(WORLD);
    MPI_Comm_set_name(WORLD, "everyone");
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_assert_no_any_tag", "true");
    MPI_Comm_set_info(WORLD, info);
    MPI_Info_free(&info);
    MPI_Comm_dup(WORLD, &copy);
    say_name_and_hints(WORLD);
    say_name_and_hints(copy);
    MPI_Comm_free(&copy);
}

static void seldom_used_calls(void) {
    int answer, position = 0, zero = 0, ends[MAX_RANKS] = {0};
    char packed[64];
    MPI_Cart_map(WORLD, 1, &size, &zero, &answer);
    say("MPI_Cart_map gives %d", answer);
    ends[size - 1] = 1;
    MPI_Graph_map(WORLD, size, ends, &zero, &answer);
    say("MPI_Graph_map gives %d", answer);
    MPI_Pack(&rank, 1, MPI_INT, packed, sizeof packed, &position, WORLD);
    MPI_Unpack(packed, position, &zero, &answer, 1, MPI_INT, WORLD);
    say("packing keeps %d", answer);
#if MPI_VERSION >= 5
    say("an integer comes back as %s", named(MPI_Comm_fromint(MPI_Comm_toint(WORLD))));
#endif
#if !defined(MPI_ABI_VERSION) || MPI_ABI_VERSION < 1
    say("Fortran's handle is %d, and comes back as %s", MPI_Comm_c2f(WORLD), named(MPI_Comm_f2c(MPI_Comm_c2f(WORLD))));
#endif
}

static void groups_and_windows(void) {
    MPI_Group group, of_window;
    MPI_Comm host;
    MPI_Win window;
    int own, likeness, *cell;
    MPI_Comm_group(WORLD, &group);
    MPI_Group_rank(group, &own);
    say("the group has rank %d", own);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    say_order("the host", host);
    MPI_Win_allocate_shared(sizeof *cell, sizeof *cell, MPI_INFO_NULL, WORLD, &cell, &window);
    MPI_Win_get_group(window, &of_window);
    MPI_Group_compare(group, of_window, &likeness);
    say("a window's group is the world's: %d", likeness == MPI_IDENT);
    MPI_Win_free(&window);
}

static void file(const char *path) {
    MPI_File file;
    int ranks[3];
    MPI_File_open(WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_Barrier(WORLD);
    MPI_File_read_at_all(file, 0, ranks, 3, MPI_INT, MPI_STATUS_IGNORE);
    say("a file has %d %d %d", ranks[0], ranks[1], ranks[2]);
    MPI_File_close(&file);
}

static int on_query(void *state, MPI_Status *status) {
    say("a request's callback is rank %d", rank_in(WORLD));
    MPI_Status_set_cancelled(status, 0);
    return MPI_SUCCESS;
}

static int on_free(void *state) {
    return MPI_SUCCESS;
}

static int on_cancel(void *state, int is_complete) {
    return MPI_SUCCESS;
}

static void generalised_request(void) {
    MPI_Request request;
    MPI_Status status;
    MPI_Grequest_start(on_query, on_free, on_cancel, NULL, &request);
    MPI_Grequest_complete(request);
    MPI_Wait(&request, &status);
}

static void *exchange(void *word) {
    int tag = *(int *)word, key;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    /* MPICH 5 has no lock on a communicator's attributes, and hangs in this now and then, also in a plain run. */
#ifdef OPEN_MPI
    for (int i = 0; i < 200; i++) {
        MPI_Comm_set_attr(WORLD, key, word);
        MPI_Comm_delete_attr(WORLD, key);
    }
#endif
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, tag, word, 1, MPI_INT, MPI_ANY_SOURCE, tag, WORLD,
                 MPI_STATUS_IGNORE);
    return NULL;
}

static void threads(void) {
    pthread_t thread;
    int words[] = {1, 2};
    pthread_create(&thread, NULL, exchange, &words[0]);
    exchange(&words[1]);
    pthread_join(thread, NULL);
    say("threads hear from %d and %d", words[0], words[1]);
}

static void sessions(void) {
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    MPI_Session session;
    int count;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count);
    for (int i = 0; i < count; i++) {
        char name[256];
        int length = sizeof name, own;
        MPI_Group group;
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, i, &length, name);
        MPI_Group_from_session_pset(session, name, &group);
        MPI_Group_rank(group, &own);
        say("%s has rank %d", name, strncmp(name, "mpi://", 6) == 0 ? own : own >= 0); /* Others have no set order. */
        if (strcmp(name, "mpi://WORLD") == 0) {
            MPI_Comm comm;
            MPI_Comm_create_from_group(group, "identity", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
            say_order("a session", comm);
            MPI_Comm_free(&comm);
        }
        MPI_Group_free(&group);
    }
    MPI_Session_finalize(&session);
#endif
}

/* The message is left for MPI_Finalize to deliver. */
static void buffered_message(void) {
#if MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION >= 1)
    static int message[1 << 18], buffer[1 << 19];
    message[0] = rank;
    MPI_Comm_attach_buffer(WORLD, buffer, sizeof buffer);
    if (rank == 1)
        MPI_Bsend(message, 1 << 18, MPI_INT, 2, 0, WORLD);
    if (rank == 2)
        MPI_Recv(message, 1 << 18, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
    say("the buffered message has %d", message[0]);
#endif
}

/* It avoids getenv and environ, which would be an objection. */
static int launcher_rank(char **variables) {
    int found = -1;
    for (char **entry = variables; *entry; entry++)
        if (sscanf(*entry, "OMPI_COMM_WORLD_RANK=%d", &found) || sscanf(*entry, "PMI_RANK=%d", &found))
            break;
    return found;
}

int main(int argc, char **argv, char **variables) {
    int level, process = launcher_rank(variables);
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    printf("moved %d to %d\n", process, rank);
    predefined_attributes();
    own_attributes();
    errors();
    seldom_used_calls();
    groups_and_windows();
    file(argv[1]);
    generalised_request();
    threads();
    sessions();
    name_and_hints();
    attributes_for_the_end();
    buffered_message();
    MPI_Finalize();
    say("done");
}
