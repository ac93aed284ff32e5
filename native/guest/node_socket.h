/* Local sockets named for a user, a host and a topic. They are in Linux's abstract namespace, so they need no file
 * system that the ranks share, and vanish with their last user. Both functions return a descriptor, or -1 and errno. */
#pragma once

/* Takes the name. Of several processes exactly one succeeds, and the rest get EADDRINUSE. */
int node_socket_claim(const char *topic);

/* Fails with EPERM if another user holds the name. No later call on the socket blocks for more than `timeout_s`. */
int node_socket_connect(const char *topic, int timeout_s);
