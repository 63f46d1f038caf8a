# A monthly field on climate indices that cover more years, to NetCDF on the field's own grid.
# Land is flagged, and stays missing. Put this file beside the data's folder. Paths start from here.
design: climate/indices.csv
targets:
  source: climate/sst.nc
  variable: sst
model:
  join: inner
  fractions: [0.5, 1]
run:
  out: climate.zarr
  export:
    coef, r2, status: sst_on_indices.nc
