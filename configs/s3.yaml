# Keys come from the environment or ~/.aws, here and on the workers.
design: design.csv
targets:
  source: s3://my-lab/bold.zarr
  variable: bold
model:
  cv: 5
  keep: compact
run:
  out: s3://my-lab/fit.zarr
  cluster: {workers: 4, memory: 4GB}
