# Run `fracdask demo` in the project's folder first. Paths start from this file's folder.
design:
  matrix: ../fracdask-demo/design.csv
  standardize: true
targets: ../fracdask-demo/targets.zarr
model:
  fractions: [0.1, 0.3, 0.5, 1]
run:
  out: ../fracdask-demo/job.zarr
  memory: 1GB
