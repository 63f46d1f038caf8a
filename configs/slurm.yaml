# Twenty batch jobs, each one worker. A job that ends or is cancelled is replaced.
design: design.csv
targets: bold.zarr
model:
  cv: 5
run:
  out: fit.zarr  # on a file system that every node sees
  cluster:
    kind: slurm
    workers: 20
    threads: 8
    memory: 16GB
    options:  # passed to dask_jobqueue.SLURMCluster
      queue: normal
      walltime: "04:00:00"
      shared_temp_directory: $HOME  # for the run's TLS keys; every node must see it
