"""The CUDA driver: the simulator's records, checks and scheduler, with a card to do the work.

From the bottom up: `library` is libcuda, `runners` holds a card's streams and memory, `pieces` runs
lists of work as graphs, `staging` lets host code use a card's memory, and `work` puts these behind
the simulator's `Cards` table. `entry` has the few rt* functions that name a device. `arrays`,
`courier` and `copy_kernel` serve the loader.
"""
