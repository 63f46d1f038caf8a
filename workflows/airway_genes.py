"""Rank the genes that dexamethasone changes: airway_genes.py AIRWAY_FOLDER OUT_FOLDER"""

import sys
from pathlib import Path

import pandas as pd

import fracdask

airway, out = map(Path, sys.argv[1:])
counts = pd.read_csv(airway / "counts.csv", index_col=0)
genes = fracdask.open_targets(counts, transform="log_cpm", mask=counts.mean(axis=1) >= 10)

# Each cell line gave a treated and a control sample, so it is a term of the model.
design = fracdask.Design.from_formula("~ dex + celltype", airway / "samples.csv")
effect = fracdask.contrast(design, genes, of={"dextreated": 1, "dexcontrol": -1}, groups=None)

fracdask.export(effect, ["estimate", "t", "p_value", "q_value"], out / "genes.csv", overwrite=True)
print(f"{int((effect.q_value < 0.05).sum())} of {effect.sizes['target']} genes have q < 0.05")
print(pd.read_csv(out / "genes.csv").head().to_string(index=False))
