"""Plan a job and run it: into memory, into a store, or as a lazy graph."""
