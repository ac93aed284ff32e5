/* This rank's connection to its host's collector. The functions that return an int return 0 or an errno. */
#pragma once

/* Hands over the record at `descriptor`, and starts the collector if there is none. */
int link_join(const char *folder, int descriptor);

/* If this is the host's last rank, waits for its node file. A collector that has died is replaced. */
int link_finish(const char *folder, int descriptor);

/* Waits for the collector to write what it has. */
void link_save(void);
