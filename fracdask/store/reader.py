"""Read a finished result, whose chunks must all be there, intact, and of one edition."""

from fracdask.errors import StoreError
from fracdask.files.location import Location
from fracdask.files.zarr_store import CHECKSUM_BYTES, WatchedStore, checksum
from fracdask.numerics.arrays import Array
from fracdask.store.layout import Manifest


class WholeResultStore(WatchedStore):
    def __init__(self, location: Location, edition: str) -> None:
        super().__init__(location)
        self.edition = edition

    def __dask_tokenize__(self) -> tuple[str, str]:
        return self.location.url, self.edition

    def check_chunk(self, key: str, data: Array | None) -> None:
        # After the read, since a run changes the edition before it changes any chunk.
        manifest = Manifest.load(self.location)
        if manifest is None or manifest.edition != self.edition:
            raise StoreError(
                f"The result at {self.location} has been replaced or removed since it was opened. "
                "Open it again. To keep an earlier result, load it first, or choose another `out`."
            )
        if data is None:
            raise StoreError(f"{self.location / key} is missing. Run the job again to restore it.")
        if data[-CHECKSUM_BYTES:].tobytes() != checksum(data[:-CHECKSUM_BYTES]):
            raise StoreError(
                f"{self.location / key} is corrupt: its checksum does not match. Delete that file "
                "and run the job again to restore it."
            )
