"""Map the voxels that are predicted in new runs: haxby_significance.py HAXBY_FOLDER OUT_FOLDER"""

import sys
from pathlib import Path

import fracdask

haxby, out = map(Path, sys.argv[1:])
images = sorted(haxby.glob("runs/*_bold.nii.gz"))
events = sorted(haxby.glob("runs/*_events.tsv"))


def half(runs: slice) -> tuple[fracdask.Design, object]:
    drift = fracdask.drift([run for run in range(6) for _ in range(121)])
    design = fracdask.Design.from_events(events[runs], tr=2.5, volumes=121, nuisance=drift)
    return design, fracdask.open_targets(images[runs], mask=haxby / "mask.nii.gz")


best = fracdask.fit_cv(*half(slice(0, 6)))
tested = fracdask.score(best, *half(slice(6, 12)), permutations=2000)

significant = tested.correlation.where(tested.q_value < 0.05, 0)
fracdask.export(significant, out / "significant.nii.gz", overwrite=True)
fracdask.write_report(tested, out / "significant.html", overwrite=True)
print(f"Blocks of {tested.attrs['block']} volumes")
for name in ("q_value", "p_fwer"):
    print(f"{int((tested[name] < 0.05).sum())} of {tested.sizes['target']} voxels by {name}")
