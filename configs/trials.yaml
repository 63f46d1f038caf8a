# One response for each block of each run. Put this file beside the data's folder.
design:
  events: haxby/runs/run*_events.tsv
  tr: 2.5
targets:
  source: haxby/runs/run*_bold.nii.gz
  mask: haxby/mask.nii.gz
model:
  function: fit_trials
run:
  out: trials.zarr
  export:
    beta: betas.nii.gz
