#include "plan/plan_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The file is an array of little-endian 32-bit words, and a position in it counts words. Text ends with a zero byte,
 * and so does the file, so no text can run past the end. */
#define MAGIC "topomap\n"
#define VERSION 2
#define WORDS(type) (sizeof(type) / sizeof(uint32_t))

struct span {
    uint32_t at, count;
};

struct header {
    char magic[8];
    uint32_t version, file_words;
    struct span ranks;  /* of rank_record */
    struct span hosts;  /* of host_record */
    struct span levels; /* of positions of text */
};

struct rank_record {
    uint32_t host, local_rank;
    uint32_t share; /* the position of a share_record */
    uint32_t colours[];
};

struct host_record {
    uint32_t name, node_leader, site_leader;
    struct span ranks;
};

/* Ranks that get the same part of equal hosts have one record between them. */
struct share_record {
    struct span cpus, progress_cpus, mems;
    uint32_t memory_policy;
    struct span own_gpus, visible_gpus, allowed_gpus;
    uint32_t gpu_variable;
    struct span nics, variables;
};

struct nic_record {
    uint32_t name, interface;
    float weight;
    struct span near_cpus, near_mems;
};

struct variable_record {
    uint32_t name, value, action;
    struct span unless, files; /* of positions of text; version 1 ends before them */
};

struct plan_file {
    const uint32_t *words;
    size_t word_count;
    struct header header;
};

static bool holds(const struct plan_file *file, struct span span, uint64_t words_each) {
    return span.at <= file->word_count && span.count * words_each <= file->word_count - span.at;
}

static const void *record(const struct plan_file *file, struct span span, uint32_t position, size_t words_each) {
    return file->words + span.at + position * words_each;
}

static const char *text(const struct plan_file *file, uint32_t at) {
    return at < file->word_count ? (const char *)(file->words + at) : NULL;
}

static struct plan_indexes indexes(const struct plan_file *file, struct span span) {
    return (struct plan_indexes){file->words + span.at, span.count};
}

static size_t rank_words(const struct plan_file *file) {
    return WORDS(struct rank_record) + file->header.levels.count;
}

static const char *header_problem(const struct plan_file *file) {
    const struct header *header = &file->header;
    if (memcmp(header->magic, MAGIC, sizeof header->magic) != 0)
        return "this is not the ranks.bin of a plan";
    if (header->version > VERSION)
        return "a newer topomap wrote this; upgrade, or write it again with `topomap export`";
    bool whole = header->version > 0 && header->file_words == file->word_count &&
                 file->words[file->word_count - 1] == 0 && holds(file, header->levels, 1) &&
                 holds(file, header->ranks, rank_words(file)) && holds(file, header->hosts, WORDS(struct host_record));
    return whole ? NULL : "this is cut short or damaged; write it again with `topomap export`";
}

static const char *map_words(int descriptor, struct plan_file *file) {
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return strerror(errno);
    if (!S_ISREG(status.st_mode) || (size_t)status.st_size < sizeof file->header)
        return "this is not the ranks.bin of a plan";
    size_t word_count = status.st_size / sizeof(uint32_t);
    void *words = mmap(NULL, word_count * sizeof(uint32_t), PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (words == MAP_FAILED)
        return strerror(errno);
    /* Read-ahead would make every host fetch megabytes from a shared file system. */
    madvise(words, word_count * sizeof(uint32_t), MADV_RANDOM);
    file->words = words;
    file->word_count = word_count;
    memcpy(&file->header, words, sizeof file->header);
    return header_problem(file);
}

struct plan_file *plan_file_open(const char *path, const char **problem) {
    struct plan_file *file = calloc(1, sizeof *file);
    int descriptor = file ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (descriptor < 0) {
        *problem = strerror(errno);
        free(file);
        return NULL;
    }
    *problem = map_words(descriptor, file);
    close(descriptor);
    if (*problem) {
        plan_file_close(file);
        return NULL;
    }
    return file;
}

void plan_file_close(struct plan_file *file) {
    if (file && file->words)
        munmap((void *)file->words, file->word_count * sizeof(uint32_t));
    free(file);
}

uint32_t plan_file_ranks(const struct plan_file *file) {
    return file->header.ranks.count;
}

uint32_t plan_file_hosts(const struct plan_file *file) {
    return file->header.hosts.count;
}

uint32_t plan_file_levels(const struct plan_file *file) {
    return file->header.levels.count;
}

static const struct host_record *find_host(const struct plan_file *file, uint32_t host) {
    if (host >= plan_file_hosts(file))
        return NULL;
    const struct host_record *found = record(file, file->header.hosts, host, WORDS(struct host_record));
    return text(file, found->name) && holds(file, found->ranks, 1) ? found : NULL;
}

const char *plan_file_host_name(const struct plan_file *file, uint32_t host) {
    const struct host_record *found = find_host(file, host);
    return found ? text(file, found->name) : NULL;
}

const char *plan_file_level_name(const struct plan_file *file, uint32_t level) {
    return level < plan_file_levels(file) ? text(file, file->words[file->header.levels.at + level]) : NULL;
}

bool plan_file_local_rank(const struct plan_file *file, uint32_t host, uint32_t local_rank, uint32_t *rank) {
    const struct host_record *found = find_host(file, host);
    if (!found || local_rank >= found->ranks.count)
        return false;
    *rank = file->words[found->ranks.at + local_rank];
    return true;
}

static bool sound_indexes(const struct plan_file *file, struct span span) {
    bool sound = holds(file, span, 1);
    for (uint32_t i = 0; sound && i < span.count; i++)
        sound = file->words[span.at + i] < PLAN_INDEX_LIMIT;
    return sound;
}

static bool sound_nics(const struct plan_file *file, struct span nics) {
    bool sound = holds(file, nics, WORDS(struct nic_record));
    for (uint32_t i = 0; sound && i < nics.count; i++) {
        const struct nic_record *nic = record(file, nics, i, WORDS(struct nic_record));
        sound = text(file, nic->name) && text(file, nic->interface) && sound_indexes(file, nic->near_cpus) &&
                sound_indexes(file, nic->near_mems);
    }
    return sound;
}

static bool sound_texts(const struct plan_file *file, struct span span) {
    bool sound = holds(file, span, 1);
    for (uint32_t i = 0; sound && i < span.count; i++)
        sound = text(file, file->words[span.at + i]) != NULL;
    return sound;
}

static size_t variable_words(const struct plan_file *file) {
    size_t size = file->header.version == 1 ? offsetof(struct variable_record, unless) : sizeof(struct variable_record);
    return size / sizeof(uint32_t);
}

static struct variable_record variable_at(const struct plan_file *file, const uint32_t *first, uint32_t position) {
    struct variable_record variable = {0};
    memcpy(&variable, first + position * variable_words(file), variable_words(file) * sizeof(uint32_t));
    return variable;
}

static bool sound_variables(const struct plan_file *file, struct span variables) {
    bool sound = holds(file, variables, variable_words(file));
    for (uint32_t i = 0; sound && i < variables.count; i++) {
        struct variable_record variable = variable_at(file, file->words + variables.at, i);
        sound = text(file, variable.name) && text(file, variable.value) && variable.action <= PLAN_VARIABLE_DEFAULT &&
                sound_texts(file, variable.unless) && sound_texts(file, variable.files);
    }
    return sound;
}

static const struct share_record *find_share(const struct plan_file *file, uint32_t at) {
    struct span span = {at, 1};
    if (!holds(file, span, WORDS(struct share_record)))
        return NULL;
    const struct share_record *share = record(file, span, 0, WORDS(struct share_record));
    bool sound = sound_indexes(file, share->cpus) && sound_indexes(file, share->progress_cpus) &&
                 sound_indexes(file, share->mems) && share->memory_policy <= PLAN_MEMORY_BIND &&
                 sound_indexes(file, share->own_gpus) && sound_indexes(file, share->visible_gpus) &&
                 sound_indexes(file, share->allowed_gpus) && text(file, share->gpu_variable) &&
                 sound_nics(file, share->nics) && sound_variables(file, share->variables);
    return sound ? share : NULL;
}

bool plan_file_rank(const struct plan_file *file, uint32_t rank, struct plan_rank *entry) {
    if (rank >= plan_file_ranks(file))
        return false;
    const struct rank_record *own = record(file, file->header.ranks, rank, rank_words(file));
    const struct host_record *host = find_host(file, own->host);
    const struct share_record *share = find_share(file, own->share);
    uint32_t ranks = plan_file_ranks(file);
    if (!host || !share || host->node_leader >= ranks || host->site_leader >= ranks)
        return false;
    *entry = (struct plan_rank){
        .host = text(file, host->name),
        .host_index = own->host,
        .local_rank = own->local_rank,
        .local_ranks = host->ranks.count,
        .node_leader = host->node_leader,
        .site_leader = host->site_leader,
        .colours = own->colours,
        .cpus = indexes(file, share->cpus),
        .progress_cpus = indexes(file, share->progress_cpus),
        .mems = indexes(file, share->mems),
        .memory_policy = share->memory_policy,
        .gpus = {indexes(file, share->own_gpus), indexes(file, share->visible_gpus), indexes(file, share->allowed_gpus),
                 text(file, share->gpu_variable)},
        .nic_count = share->nics.count,
        .variable_count = share->variables.count,
        .file = file,
        .nics = file->words + share->nics.at,
        .variables = file->words + share->variables.at,
    };
    return true;
}

struct plan_nic plan_rank_nic(const struct plan_rank *entry, uint32_t position) {
    const struct nic_record *nic = (const struct nic_record *)entry->nics + position;
    const struct plan_file *file = entry->file;
    return (struct plan_nic){text(file, nic->name), text(file, nic->interface), nic->weight,
                             indexes(file, nic->near_cpus), indexes(file, nic->near_mems)};
}

static struct plan_texts texts(const struct plan_file *file, struct span span) {
    return (struct plan_texts){file, file->words + span.at, span.count};
}

struct plan_variable plan_rank_variable(const struct plan_rank *entry, uint32_t position) {
    const struct plan_file *file = entry->file;
    struct variable_record variable = variable_at(file, entry->variables, position);
    return (struct plan_variable){text(file, variable.name), text(file, variable.value), variable.action,
                                  texts(file, variable.unless), texts(file, variable.files)};
}

const char *plan_text(struct plan_texts texts, uint32_t position) {
    return text(texts.file, texts.positions[position]);
}
