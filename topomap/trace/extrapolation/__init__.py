"""Traffic for a job of another size, from the rules that its traces follow. `workflow` is the way in."""
