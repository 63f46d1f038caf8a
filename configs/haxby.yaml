# Twelve fMRI runs, to a map of cross-validated R². Each run's motion estimates are projected out
# of that run alone.
# Put this file beside the data's folder. Paths start from here.
design:
  matrix: haxby/design.csv
  nuisance: haxby/runs/run*_motion.txt
  drift: 2
targets:
  source: haxby/runs/run*_bold.nii.gz
  mask: haxby/mask.nii.gz
model:
  cv: 12
run:
  out: haxby.zarr
  export:
    cv_r2: haxby_cv_r2.nii.gz
