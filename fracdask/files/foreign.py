"""Formats that we do not read: how each is known, and how it is converted."""

import re
from typing import NamedTuple

from fracdask.errors import InputError


class Foreign(NamedTuple):
    name: str
    signature: bytes | None  # a pattern for its first bytes
    endings: str
    remedy: str


def _with_pandas(reader: str) -> str:
    return f"Convert it with pandas.{reader}(path).to_parquet(...)"


UNPACK = "Unpack it, and give the file that it holds"
FOREIGN = [
    Foreign(
        "an R data file (RDS or RData)",
        rb"RD[XAB][23]\n|[XB]\n\0\0\0[\2\3]",
        ".rds .rdata .rda",
        "Load it in R, and save the matrix with write.csv or arrow::write_parquet",
    ),
    Foreign(
        "a pickle, which could run code",
        rb"\x80[\2-\5][\x95\]}(c]",
        ".pkl .pickle .joblib .pt .pth",
        "If you trust it, load it yourself and give the array, or save that with numpy.save",
    ),
    Foreign(
        "a DICOM image", rb".{128}DICM.{0,3}\0", ".dcm .ima", "Convert the series with dcm2niix"
    ),
    Foreign(
        "a GRIB file",
        rb"GRIB.{3}[\1\2]",
        ".grib .grib2 .grb .grb2",
        "Convert it with `cdo -f nc4 copy`, or give xarray.open_dataset(path, engine='cfgrib')",
    ),
    Foreign(
        "a TIFF or GeoTIFF image",
        rb"II[*+]\0|MM\0[*+]",
        ".tif .tiff",
        "Convert it with `gdal_translate -of netCDF`, or give rioxarray.open_rasterio(path)",
    ),
    Foreign(
        "a Matrix Market file",
        rb"%%MatrixMarket",
        ".mtx",
        "Give scipy.io.mmread(path), with samples in rows, or use 10x's .h5 file",
    ),
    Foreign("an HDF4 file", rb"\x0e\x03\x13\x01", ".hdf4 .h4", "Convert it with h4toh5"),
    Foreign("NetCDF in its CDF-5 form", rb"CDF\x05", "", "Convert it with `nccopy -k nc4`"),
    Foreign(
        "a SAS file",
        rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
        ".sas7bdat .xpt",
        _with_pandas("read_sas"),
    ),
    Foreign("an SPSS file", rb"\$FL[23]@", ".sav .zsav .por", _with_pandas("read_spss")),
    Foreign("a Stata file", rb"<stata_dta>", ".dta", _with_pandas("read_stata")),
    Foreign(
        "an Arrow or Feather file", rb"ARROW1\0", ".feather .arrow", _with_pandas("read_feather")
    ),
    Foreign("an SQLite database", rb"SQLite format 3\0", ".sqlite", "Export the table as CSV"),
    Foreign(
        "an old (.xls) or encrypted Office file",
        rb"\xd0\xcf\x11\xe0",
        "",
        "Save it as .xlsx without a password, or as CSV",
    ),
    Foreign(
        "a spreadsheet of another kind", None, ".ods .xlsb .numbers", "Save it as .xlsx or CSV"
    ),
    Foreign(
        "a PLINK file of genotypes",
        rb"\x6c\x1b\x01",
        ".pgen",
        "Convert it with `plink2 --export A`",
    ),
    Foreign(
        "a file of variants",
        rb"##fileformat=VCF",
        ".vcf .bcf",
        "Convert it with `plink2 --export A`",
    ),
    Foreign(
        "a file of reads",
        rb"BAM\x01",
        ".bam .cram .sam .fastq",
        "Count them, as with featureCounts",
    ),
    Foreign(
        "a GEO SOFT file", rb"\^(DATABASE|SERIES|DATASET) =", ".soft", "Download the series matrix"
    ),
    Foreign(
        "an EEG or MEG recording",
        None,
        ".edf .bdf .fif .vhdr",
        "Load it with MNE, and give its array",
    ),
    Foreign(
        "a FreeSurfer label",
        rb"#!ascii label",
        ".label",
        "Read its vertices with nibabel.freesurfer.read_label, and give a mask of them",
    ),
    Foreign("Octave's text format", rb"# Created by Octave", "", "Save it with `save -v7`"),
    Foreign(
        "a brain image",
        None,
        ".nii .gii .mgh .mgz",
        "It can only be the targets or their mask. Give a table or a matrix here",
    ),
    Foreign(
        "a picture or a PDF", rb"\x89PNG|\xff\xd8\xff|%PDF-", "", "Give the numbers themselves"
    ),
    Foreign("a web page", rb"(?i:\s*<(!doctype html|html))", "", "Download the data file itself"),
    Foreign(
        "a Git LFS pointer", rb"version https://git-lfs", "", "Fetch the file with `git lfs pull`"
    ),
    Foreign("a tar archive", rb".{257}ustar[\0 ]", ".tar .tgz", UNPACK),
]
# Known last, since what they hold may be known by its ending.
PACKED = Foreign(
    "a compressed file",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
    "",
    UNPACK,
)
ZIP = Foreign("a zip archive that holds no Zarr store, workbook or NumPy arrays", None, "", UNPACK)


def has_signature(kind: Foreign, start: bytes) -> bool:
    return bool(kind.signature and re.match(kind.signature, start, re.DOTALL))


def by_signature(start: bytes) -> Foreign | None:
    return next((kind for kind in FOREIGN if has_signature(kind, start)), None)


def by_ending(ending: str) -> Foreign | None:
    return next((kind for kind in FOREIGN if ending in kind.endings.split()), None)


def not_read(where: object, kind: Foreign) -> InputError:
    return InputError(f"{where} is {kind.name}, and is not read. {kind.remedy}.")
