/* What is recorded about the process as a whole: who it is, its phases, and what it does outside MPI. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Makes the record, once. Returns false after a warning. */
bool process_open(const char *folder, int rank, int ranks, bool timing, bool tcp);

/* A program that uses Sessions may start again after it has finished. */
void process_start(void);
void process_finish(void);

void process_enter_phase(uint16_t number);

/* Looks at what changes without an MPI call: the libraries that are loaded, memory, and TCP connections. */
void process_survey(void);
