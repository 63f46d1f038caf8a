# Runs on two hemispheres, to cv_r2_hemi-L.func.gii and cv_r2_hemi-R.func.gii.
# Put this file beside the data's folder. Paths start from here.
design:
  matrix: surface/run-*_design.csv
  drift: 1
targets:
  source:
    left: surface/run-*_hemi-L_bold.func.gii
    right: surface/run-*_hemi-R_bold.func.gii
  mask:
    left: surface/hemi-L_cortex.shape.gii
    right: surface/hemi-R_cortex.shape.gii
model:
  fractions: [0.2, 0.6, 1]
  scoring: neg_mean_squared_error  # cross-validates, and each run is a fold
run:
  out: hemispheres.zarr
  export:
    cv_r2: cv_r2.func.gii
