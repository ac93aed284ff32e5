/* Runs the hooks of all parts: see interposer/part.h. generate/table.py says which calls do that. */
#pragma once

void parts_prepare(void);
void parts_start(void);
void parts_stop(void);
