"""Keep other users out of the clusters that we start."""

import os
import shlex
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from distributed import Security

from fracdask.errors import ClusterError

# Dask always opens an HTTP port, and asks nobody there for a key. Its pages show logs and errors.
LOOPBACK_HTTP = "127.0.0.1:0"
NO_PAGES: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
NO_PAGES_ARGUMENTS = ["--no-dashboard", "--dashboard-address", LOOPBACK_HTTP]
NO_PAGES_PROLOGUE = ["export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'"]


def temporary_keys(shared_folder: str, stack: ExitStack) -> tuple[dict[str, Any], list[str]]:
    """Dask's settings for this process, and the arguments of a worker on another host.

    The key files last as long as `stack`. dask-jobqueue's own last until they are garbage, and it
    does not quote their paths.
    """
    keys = Security.temporary()
    settings = {
        "distributed.comm.require-encryption": True,
        "distributed.comm.tls.ca-file": keys.tls_ca_file,
        "distributed.comm.tls.scheduler.cert": keys.tls_scheduler_cert,
        "distributed.comm.tls.scheduler.key": keys.tls_scheduler_key,
        "distributed.comm.tls.client.cert": keys.tls_client_cert,
        "distributed.comm.tls.client.key": keys.tls_client_key,
    }
    files = {"ca-file": keys.tls_ca_file, "cert": keys.tls_worker_cert, "key": keys.tls_worker_key}
    parent = Path(os.path.expandvars(shared_folder)).expanduser().absolute()
    arguments = []
    try:
        folder = stack.enter_context(TemporaryDirectory(prefix=".fracdask-keys-", dir=parent))
        for name, text in files.items():
            path = Path(folder, name)
            path.touch(mode=0o600)
            path.write_text(text)
            arguments += [f"--tls-{name}", shlex.quote(str(path))]
    except OSError as error:
        raise ClusterError(
            f"The cluster's keys cannot be written in {parent} ({error.strerror}). Set its "
            "option `shared_temp_directory` to a folder of yours that every node sees."
        ) from None
    return settings, arguments
