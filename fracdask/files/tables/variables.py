"""Pick the array that holds the targets, in a file that has several."""

from collections.abc import Mapping

from fracdask.errors import InputError, a_few

# The shape under which to list text, labels and settings, which nobody means without naming them.
NOT_DATA: tuple[int, ...] = ()
# And what may hold a matrix, even though we cannot read it or tell its shape.
SOME_MATRIX = (2, 2)


def is_matrix(shape: tuple[int, ...]) -> bool:
    return sum(size > 1 for size in shape) > 1


def choose_variable(
    shapes: Mapping[str, tuple[int, ...]],
    wanted: str | None,
    where: object,
    remedy: str = "Name one with `variable`",
) -> str:
    """The wanted array or, with none wanted, the only one that could be a matrix of targets.

    `shapes` must list unreadable arrays too, or a readable one would be taken in their place.
    """
    names = sorted(name for name, shape in shapes.items() if shape != NOT_DATA)
    if wanted is not None:
        if wanted not in shapes:
            raise InputError(f"{where} has no variable {wanted!r}. It has {a_few(names, 10)}.")
        return wanted
    candidates = [name for name in names if is_matrix(shapes[name])] or names
    if not candidates:
        raise InputError(f"No array is listed in {where}. {remedy}.")
    if len(candidates) > 1:
        raise InputError(f"{where} has several arrays ({a_few(candidates, 10)}). {remedy}.")
    return candidates[0]


def complex_values(what: object) -> InputError:
    return InputError(
        f"{what} holds complex values, but only real numbers can be fitted. Give their real "
        "part, imaginary part or magnitude."
    )
