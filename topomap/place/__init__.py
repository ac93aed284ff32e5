"""From traffic and a cluster to a plan."""
