# The dendritic cells of an h5ad, to an h5ad with the coefficients in `varm` and the maps in `var`.
# Put this file beside the data's folder. Paths start from here.
design:
  matrix: pbmc68k/pbmc68k_reduced.h5ad
  formula: ~ S_score + G2M_score + percent_mito
  where: {bulk_labels: Dendritic}
  standardize: true
targets:
  source: pbmc68k/pbmc68k_reduced.h5ad
  variable: raw
model:
  fractions: 0.5
run:
  out: dendritic.zarr
  export:
    coef, r2, status: dendritic.h5ad
