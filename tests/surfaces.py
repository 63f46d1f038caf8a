"""Files of values (sample, vertex) on a surface."""

import nibabel
import numpy as np


def gifti(path, values, structure=None):
    arrays = [nibabel.gifti.GiftiDataArray(row.astype("f4")) for row in values]
    meta = nibabel.gifti.GiftiMetaData(
        {"AnatomicalStructurePrimary": structure} if structure else {}
    )
    nibabel.GiftiImage(meta=meta, darrays=arrays).to_filename(path)
    return path


def mgh(path, values):
    series = values.T[:, None, None].astype("f4")
    nibabel.MGHImage((series if len(values) > 1 else series[..., 0]), np.eye(4)).to_filename(path)
    return path
