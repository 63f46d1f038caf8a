"""Regress every gene on cell type, mitochondrial share and cell-cycle phase.

    python workflows/gene_expression.py pbmc68k_reduced.h5ad

The data is from 10x Genomics, as shipped by scanpy.
"""

import sys

import fracdask

cells = sys.argv[1]
design = fracdask.Design.from_formula(
    "~ bulk_labels * percent_mito + phase", cells, standardize=True
)
for penalty in ("ridge", "lasso"):
    result = fracdask.fit_cv(design, cells, penalty=penalty)
    print(f"{penalty}: the genes that each cell type expresses most above the average cell")
    by_type = result.coef.sel(regressor=result.term == "bulk_labels").to_pandas()
    for name, effects in by_type.items():
        print(f"  {name.removeprefix('bulk_labels'):<30}{', '.join(effects.nlargest(5).index)}")
