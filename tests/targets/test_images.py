import gzip
import warnings
from pathlib import Path

import fsspec
import h5py
import nibabel
import numpy as np
import pytest
from cases import assert_same_values
from formats import AFFINE, PLACES, RUNS, VOLUMES, X, Y, nifti
from surfaces import gifti, mgh
from test_formats import route  # noqa: F401

from fracdask import FracdaskError, export, fit, open_targets, score, to_grid
from fracdask.engine.protocols import ReadLog
from fracdask.targets.formats.images import ENDINGS

LEFT, RIGHT = Y[:, :60], Y[:, 60:]
INSTALLED = Path(nibabel.__file__).parent


def afni(path):
    factors = 2.0 ** -(np.arange(60) % 3)
    stored = np.moveaxis(VOLUMES, 0, -1) / factors
    (path / "y+orig.BRIK.gz").write_bytes(gzip.compress(stored.astype("<i2").tobytes("F")))
    attributes = {
        "DATASET_RANK": ("integer", [3, 60]),
        "DATASET_DIMENSIONS": ("integer", [6, 5, 4]),
        "BRICK_TYPES": ("integer", [1] * 60),
        "BRICK_FLOAT_FACS": ("float", factors),
        "DELTA": ("float", [2, 2.5, 3]),
        "IJK_TO_DICOM_REAL": ("float", (AFFINE[:3] * [[-1], [-1], [1]]).ravel()),
        "BYTEORDER_STRING": ("string", ["'LSB_FIRST~"]),
    }
    entries = [
        f"type = {kind}-attribute\nname = {name}\ncount = {len(own)}\n{' '.join(map(str, own))}"
        for name, (kind, own) in attributes.items()
    ]
    (path / "y+orig.HEAD").write_text("\n\n".join(entries))
    return path / "y+orig.HEAD"


def minc2(path, order=(0, 1, 2, 3)):
    names = np.array(["time", "xspace", "yspace", "zspace"])[list(order)]
    with h5py.File(path / "y.mnc", "w") as file:
        image = file.create_group("minc-2.0/image/0")
        image["image"], image["image-min"], image["image-max"] = VOLUMES.transpose(order), 0, 1
        image["image"].attrs["dimorder"] = np.bytes_(",".join(names))
        for name in names:
            file[f"minc-2.0/dimensions/{name}"] = 0
            file[f"minc-2.0/dimensions/{name}"].attrs["spacing"] = np.bytes_("regular__")
    return path / "y.mnc"


def volume(name, kind):
    return lambda path: nifti(path / name, kind=kind)


def surface_runs(path, write, name):
    sides = {"lh": LEFT, "rh": RIGHT}.items()
    return [
        write(path / name.format(side, run), values[rows])
        for run, rows in enumerate(RUNS)
        for side, values in sides
    ]


IMAGES = {
    "bz2": volume("y.nii.bz2", nibabel.Nifti1Image),
    "pair": volume("y.hdr", nibabel.Nifti1Pair),
    "analyze": volume("y.img.gz", nibabel.Spm2AnalyzeImage),
    "mgh": volume("y.mgh", nibabel.MGHImage),
    "mgz": volume("y.mgz", nibabel.MGHImage),
    "afni": afni,
    "minc2": minc2,
    "minc2_time_inside": lambda path: minc2(path, (1, 0, 2, 3)),
    "gifti": lambda path: gifti(path / "y.func.gii", Y),
}
HEMISPHERES = {
    "mgz_runs": lambda path: surface_runs(path, mgh, "{}.run{}.mgz"),
    "gifti_runs": lambda path: surface_runs(path, gifti, "run{1}.{0}.gii"),
    "mixed": lambda path: {"right": RIGHT, "left": mgh(path / "a.mgz", LEFT)},
}
OPTIONS = {"skip": 2, "transform": "log_cpm"}


@pytest.fixture(scope="module")
def expected():
    return fit(X, Y, fractions=0.5)


@pytest.mark.parametrize("route", ["direct", "staged", "summed"], indirect=True)
@pytest.mark.parametrize("name", IMAGES | HEMISPHERES)
def test_every_image_on_every_route(tmp_path, name, route, expected):  # noqa: F811
    source = (IMAGES | HEMISPHERES)[name](tmp_path)
    assert_same_values(fit(X, source, fractions=0.5), expected, 2e-5)
    if route == "staged":
        plain = [Y[rows] for rows in RUNS] if name.endswith("runs") else Y
        results = (fit(X, open_targets(own, **OPTIONS), fractions=0.5) for own in (source, plain))
        assert_same_values(*results, 2e-5)


@pytest.mark.parametrize("route", ["staged"], indirect=True)
@pytest.mark.parametrize("name", ["afni", "minc2", "mgz_runs", "mixed"])
def test_images_reach_a_cluster(tmp_path, name, route, client, expected):  # noqa: F811
    source = (IMAGES | HEMISPHERES)[name](tmp_path)
    assert_same_values(fit(X, source, fractions=0.5, client=client), expected, 2e-5)


def values_of(source):
    opened = open_targets(source).source
    return np.asarray(opened.read(tuple(slice(0, size) for size in opened.shape), ReadLog()))


def test_nibabels_own_files_read_as_it_reads_them_or_are_refused_truthfully():
    files = [*INSTALLED.glob("tests/data/*"), *INSTALLED.glob("gifti/tests/data/*")]
    files = [file for file in files if file.name.lower().endswith(ENDINGS)]
    read, refused = [], {}
    for file in [
        file for file in files if file.with_suffix(".REC").exists() or ".PAR" not in file.name
    ]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                found = values_of(file)
            except FracdaskError as error:
                refused[file.name] = str(error)
                continue
            image = nibabel.load(file)
            if isinstance(image, nibabel.GiftiImage):
                theirs = np.array([array.data for array in image.darrays])
            else:
                theirs = image.get_fdata()
            if file.suffix == ".mnc" and theirs.ndim == 4:
                theirs = np.moveaxis(theirs, 0, -1)
            for ours in (found, values_of(image)):
                np.testing.assert_allclose(
                    ours.squeeze(), theirs.squeeze(), 1e-6, err_msg=file.name
                )
        read.append(file.name)
    assert {"test.mgz", "scaled+tlrc.HEAD", "minc1_4d.mnc", "row_major.dconn.nii"} <= set(read)
    assert "a mesh" in refused["ascii.gii"]
    assert "analyze.img" in refused["analyze.hdr"]
    for name, message in refused.items():
        assert name in message
        assert "damaged" not in message
        assert name.endswith((".hdr", ".HEAD")) or "truncated" in name or "mesh" in message, message


def test_objects_that_have_no_file(expected):
    cifti = nibabel.Cifti2Image(Y, (nibabel.cifti2.SeriesAxis(0, 2, 60), PLACES))
    one_array = nibabel.GiftiImage(darrays=[nibabel.gifti.GiftiDataArray(Y.T)])
    for image in (cifti, one_array, nibabel.MGHImage(np.moveaxis(VOLUMES, 0, -1), AFFINE)):
        assert_same_values(fit(X, image, fractions=0.5), expected, 2e-5)


def test_single_files_are_read_from_urls(tmp_path):
    for name in ("mgz", "gifti", "pair"):
        path = IMAGES[name](tmp_path)
        url = f"memory://{tmp_path.name}/{path.name}"
        fsspec.filesystem("memory").pipe(url, path.read_bytes())
        if name != "pair":
            np.testing.assert_array_equal(values_of(url), values_of(path))
    with pytest.raises(FracdaskError, match="must be a local file"):
        open_targets(url)


@pytest.mark.parametrize("name", IMAGES)
def test_a_truncated_image_is_named(tmp_path, name):
    path = IMAGES[name](tmp_path)
    for file in tmp_path.iterdir():
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 3])
        with pytest.raises(FracdaskError, match=r"y(\+orig)?\."):
            values_of(path)
        file.write_bytes(whole)


def test_other_xml_is_not_taken_for_gifti(tmp_path):
    (tmp_path / "y.gii").write_text("<scene/>")
    with pytest.raises(FracdaskError, match="XML, but not GIFTI"):
        open_targets(tmp_path / "y.gii")


def test_a_pair_is_not_counted_twice(tmp_path):
    IMAGES["pair"](tmp_path)
    with pytest.raises(FracdaskError, match="y.hdr and y.img are one image"):
        open_targets(tmp_path / "y.*")


def test_an_unused_quaternion_may_hold_anything(tmp_path):
    image = nibabel.Nifti1Image(np.moveaxis(VOLUMES, 0, -1), AFFINE)
    image.header["quatern_b"] = image.header["quatern_c"] = 1
    image.to_filename(tmp_path / "y.nii")
    [file] = export(fit(X, tmp_path / "y.nii", fractions=1), "r2", tmp_path / "r2.nii")
    np.testing.assert_allclose(nibabel.load(file).affine, AFFINE)


@pytest.mark.parametrize(
    "names", ["rh.gii lh.gii", "a_hemi-R_b.gii a_hemi-L_b.gii", "s.R.func.gii s.L.func.gii"]
)
def test_names_tell_hemispheres_from_runs(tmp_path, names):
    files = [gifti(tmp_path / n, v) for n, v in zip(names.split(), (RIGHT, LEFT), strict=True)]
    np.testing.assert_array_equal(values_of(files), Y)
    assert values_of([files[0], files[0]]).shape == (120, 60)


def test_metadata_tells_hemispheres_and_each_has_its_mask(tmp_path):
    gifti(tmp_path / "a.gii", RIGHT, "CortexRight"), gifti(tmp_path / "b.gii", LEFT, "CortexLeft")
    inside = np.arange(120) % 7 < 3
    (
        mgh(tmp_path / "lh.mask.mgz", inside[None, :60]),
        mgh(tmp_path / "rh.mask.mgz", inside[None, 60:]),
    )
    for mask in (inside, tmp_path / "*.mask.mgz", {"right": inside[60:], "left": inside[:60]}):
        result = fit(X, open_targets(tmp_path / "*.gii", mask=mask), fractions=1)
        assert_same_values(result, fit(X, Y[:, inside], fractions=1), 2e-5)
    assert (result.target == result.vertex + 60 * (result.hemisphere == "right")).all()
    assert to_grid(result.r2).hemisphere.values.tolist() == ["left"] * 60 + ["right"] * 60


def test_slips_with_hemispheres(tmp_path):
    lh, rh, plain = (gifti(tmp_path / f"{name}.gii", LEFT) for name in ("lh", "rh", "plain"))
    lh2, rh2 = (gifti(tmp_path / f"{name}.2.gii", LEFT) for name in ("lh", "rh"))
    for source, mask, message in [
        ([lh, plain], None, "plain.gii does not say"),
        ({"left": rh, "right": lh}, None, "rh.gii is given as the left"),
        ({"lh": lh}, None, "keys are 'left' and 'right'"),
        ([lh, rh, lh2], None, "2 for the left and 1 for the right"),
        ([lh, rh2, lh2, rh], None, "different orders"),
        ({"left": lh, "right": RIGHT[1:]}, None, "same samples"),
        ([nifti(tmp_path / f"{side}.nii") for side in ("lh", "rh")], None, "must be a surface"),
        ([lh, rh], np.ones(60), "one mask for each hemisphere"),
        ([lh, rh], {"left": np.ones(61), "right": np.ones(59)}, "left mask has shape"),
        (lh, gifti(tmp_path / "rh.mask.gii", LEFT[:1]), "another hemisphere"),
        (plain, {"left": np.ones(60)}, "not two hemispheres"),
    ]:
        with pytest.raises(FracdaskError, match=message):
            open_targets(source, mask=mask)
    with pytest.raises(FracdaskError, match="grid"):
        score(fit(X, lh), X, rh)


def test_hemispheres_on_the_command_line(cli):
    np.save("x.npy", X), np.save("all.npy", np.ones(60)), np.save("some.npy", np.arange(60) < 9)
    for name, values in {"a": LEFT, "b": RIGHT}.items():
        mgh(f"{name}1.mgz", values[:30]), mgh(f"{name}2.mgz", values[30:])
    command = "fit x.npy left=a1.mgz left=a2.mgz right=b*.mgz --fractions 1 --out out"
    more = "--mask left=all.npy,right=some.npy --export r2,df=fit.mgz"
    assert "69 targets" in cli(*command.split(), *more.split())[1]
    found = nibabel.load("rh.fit.mgz").get_fdata()[:, 0, 0, 0]
    np.testing.assert_allclose(found[:9], fit(X, RIGHT[:, :9], fractions=1).r2[0], atol=1e-5)
    assert not found[9:].any()
    assert "before every file" in cli(*command.split(), "a1.mgz")[2]
