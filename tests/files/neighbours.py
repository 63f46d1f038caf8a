"""Replace a result whose name, read as a pattern, would match another's."""

from jobs import X, assert_finishes_as_undisturbed, values

from fracdask import fit, fit_cv, open_result
from fracdask.files.location import Location


def assert_replaces_only_itself(folder, name, options):
    neighbour, out = f"{folder}/fit1.zarr", f"{folder}/{name}.zarr"
    for place in (neighbour, out):
        fit_cv(X, values(2), out=place, storage_options=options)
    replaced = fit(2 * X, values(2), out=out, overwrite=True, storage_options=options)
    assert_finishes_as_undisturbed(replaced, fit(2 * X, values(2)))
    kept = open_result(neighbour, storage_options=options)
    assert_finishes_as_undisturbed(kept, fit_cv(X, values(2)))
    assert "best_fraction" in Location(neighbour, options).names()
    assert "best_fraction" not in Location(out, options).names()
    assert f"{name}.zarr" in Location(folder, options).names()
    assert str(Location(out, options)).endswith(f"{name}.zarr")
