"""Run a job file on a real one-node SLURM, try it without its keys, and cancel a batch job.

apt-get install slurmctld slurmd slurm-client munge
python tests/slurm_check.py    # as root; everything listens on loopback
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from jobs import X, assert_finishes_as_undisturbed, done_blocks, store
from servers import assert_refuses_strangers, free_port, wait_until

import fracdask

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={control_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=debug Nodes=ALL Default=YES State=UP
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


def start_slurm(folder, stack):
    def daemon(*command):
        log = stack.enter_context(open(folder / f"{command[0]}.log", "w"))  # noqa: SIM115
        process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        stack.callback(process.terminate)

    folder.chmod(0o755)
    for name in ("state", "spool"):
        (folder / name).mkdir()
    host = socket.gethostname().partition(".")[0]
    ports = {"control_port": free_port(), "node_port": free_port()}
    (folder / "slurm.conf").write_text(SLURM_CONF.format(host=host, folder=folder, **ports))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
    files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
    daemon("munged", "-F", *(f"--{option}={folder}/munge.{end}" for option, end in files.items()))
    wait_until((folder / "munge.sock").exists)
    daemon("slurmctld", "-D")
    daemon("slurmd", "-D")
    wait_until(lambda: ask("sinfo", "-h", "-o", "%T") == ["idle"])


def check_access(folder, batch_job):
    script = " ".join(ask("scontrol", "write", "batch_script", batch_job, "-"))
    logs = "".join(path.read_text() for path in (folder / "logs").iterdir())
    addresses = set(re.findall(r"\w+://127\.0\.0\.1:\d+", script + logs))
    assert len(addresses) == 5, addresses  # the scheduler, two workers and their nannies
    for address in addresses:
        assert_refuses_strangers(address)
    (key,) = folder.glob(".fracdask-keys-*/key")
    assert not (key.stat().st_mode | key.parent.stat().st_mode) & 0o077
    assert key.read_text().splitlines()[2] not in script + logs + " ".join(ask("ps", "-eww", "-f"))
    print("The scheduler, the workers and their nannies refuse a client without the keys.")


def main(folder, stack):
    start_slurm(folder, stack)
    np.save(folder / "design.npy", X)
    targets, out = store(folder / "y.zarr", 4000), folder / "out.zarr"
    options = {
        "scheduler_options": {"host": "127.0.0.1"},
        "worker_extra_args": ["--host", "127.0.0.1"],
        "log_directory": str(folder / "logs"),
    }
    cluster = {"kind": "slurm", "workers": 2, "memory": "1GB", "options": options}
    run = {"out": "out.zarr", "memory": "8MB", "cluster": cluster}
    job = {"design": "design.npy", "targets": "y.zarr", "model": {"cv": 5}, "run": run}
    (folder / "job.yaml").write_text(json.dumps(job))

    command = [sys.executable, "-m", "fracdask", "run", folder / "job.yaml"]
    driver = stack.enter_context(subprocess.Popen(command, cwd=folder))
    stack.callback(driver.terminate)
    running = lambda: set(ask("squeue", "-h", "-t", "RUNNING", "-o", "%i"))  # noqa: E731
    wait_until(lambda: done_blocks(out) > 50 and len(running()) == 2)
    first = running()
    wait_until(lambda: sum("Registered to" in p.read_text() for p in folder.glob("logs/*")) == 2)
    check_access(folder, min(first))
    assert driver.poll() is None
    subprocess.run(["scancel", min(first)], check=True)
    print(f"Cancelled batch job {min(first)} after {done_blocks(out)} blocks.")
    wait_until(lambda: running() - first)
    print(f"Batch job {max(running())} replaced it after {done_blocks(out)} blocks.")
    assert driver.wait(600) == 0
    wait_until(lambda: not ask("squeue", "-h"))
    assert not list(folder.glob(".fracdask-keys-*"))
    assert_finishes_as_undisturbed(fracdask.open_result(out), fracdask.fit_cv(X, targets))
    print(
        "The result equals that of an undisturbed run. The queue is empty, and the keys are gone."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as processes:
        main(Path(scratch), processes)
