# Score a stored fit on new data, on a Dask cluster that is already running.
design:
  matrix: held_out_design.csv
  nuisance: held_out_drift.csv
targets: held_out.zarr
model:
  result: fit.zarr
run:
  out: scores.zarr
  client: tcp://127.0.0.1:8786
