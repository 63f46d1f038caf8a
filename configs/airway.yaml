# Raw RNA-seq counts, to a table with one row for each gene. The sheet may be in any order, and
# samples that it lacks are left out and counted.
# Put this file beside the data's folder. Paths start from here.
design:
  matrix: airway/samples.csv
  formula: ~ dex + celltype
targets:
  source: airway/counts.csv
  transform: log_cpm
model:
  join: inner
  fractions: [0.5, 1]
run:
  out: airway.zarr
  export:
    coef, r2, status: airway_genes.csv
