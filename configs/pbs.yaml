design: design.csv
targets: bold.zarr
model:
  keep: compact
run:
  out: fit.zarr
  cluster:
    kind: pbs
    workers: 10
    threads: 4
    memory: 8GB
    options:  # passed to dask_jobqueue.PBSCluster
      queue: batch
      walltime: "02:00:00"
      shared_temp_directory: $HOME  # for the run's TLS keys; every node must see it
