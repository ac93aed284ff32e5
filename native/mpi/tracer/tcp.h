#pragma once

/* Records TCP_INFO of each of this process's connections, under digests of its two addresses. Matching those between
 * ranks later tells which connections are the job's, and who is at the other end. */
void sample_tcp_connections(void);
