/* How ranks talk to the collector of their node. The first rank starts it as `topomap-collector FOLDER`, with a
 * listening socket as its standard input. A request is one byte, and a reply is an int: 0, or the errno of writing. */
#pragma once

#define COLLECTOR_PROGRAM "topomap-collector"

enum collector_request {
    REQUEST_JOIN = 'J',   /* with the descriptor of the rank's record; no reply */
    REQUEST_FINISH = 'F', /* the node's last rank gets its reply once the file is written */
    REQUEST_SAVE = 'S',   /* write the file now */
};
