"""Pick the array that holds the targets, in a file that has several."""

from collections.abc import Mapping

from fracdask.errors import InputError, a_few


def choose_variable(
    shapes: Mapping[str, tuple[int, ...]],
    wanted: str | None,
    where: object,
    remedy: str = "Name one with `variable`",
) -> str:
    """The wanted array or, with none wanted, the only one that could be a matrix of targets."""
    names = sorted(shapes)
    if wanted is not None:
        if wanted not in shapes:
            raise InputError(f"{where} has no variable {wanted!r}. It has {a_few(names, 10)}.")
        return wanted
    candidates = [name for name in names if sum(size > 1 for size in shapes[name]) > 1] or names
    if not candidates:
        raise InputError(f"No array is listed in {where}. {remedy}.")
    if len(candidates) > 1:
        raise InputError(f"{where} has several arrays ({a_few(candidates, 10)}). {remedy}.")
    return candidates[0]
