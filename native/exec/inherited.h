/* What a user or a site has told a library on this host. topomap/system/mpi/settings.py lists the files. */
#ifndef TOPOMAP_EXEC_INHERITED_H
#define TOPOMAP_EXEC_INHERITED_H

#include "plan/plan_file.h"

/* Whether the environment, or a line "NAME = VALUE" in one of `files`, gives a value to one of `settings`.
 * A setting written NAME=VALUE does not count that value. A leading $NAME in a path stands for each entry of that
 * variable. Files that cannot be read are passed over, as the libraries do. */
bool inherits_any(struct plan_texts settings, struct plan_texts files);

#endif
