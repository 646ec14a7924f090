"""The Dask side: a cluster of our own or the user's, and the outcome of each task whatever happens to it."""

import contextlib
import logging
import os
import re
import time
from collections.abc import Iterator, Sequence

import psutil
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster
from distributed.system import MEMORY_LIMIT

from enabler_utils.core.progress import announce
from enabler_utils.core.words import counted
from enabler_utils.errors import BadInput, Blocked, EnablerError
from enabler_utils.playbook.matrix.plan import Cell
from enabler_utils.playbook.matrix.task import WORKER_DIED, CellTask
from enabler_utils.playbook.session import source_of
from enabler_utils.report.matrix_records import Outcome

LOOPBACK = "127.0.0.1"
_ADDRESS = re.compile(r"((tcp|tls)://)?(\[[\da-fA-F:]+\]|[\w.-]+):\d{1,5}")
_CONNECT_SECONDS, _POLL_SECONDS, _REPORT_SECONDS = 10, 0.2, 60
NO_WORKER_SECONDS = 300  # long enough for a cluster that starts its workers on demand
_LIBRARIES_BYTES = 3 << 30
_COPIES = 2  # an export holds the weights in PyTorch and in OpenVINO


def bytes_per_cell(cells: Sequence[Cell]) -> int:
    """For the largest model. This fetches the models, as their cells would."""
    in_float32 = [0]
    for parameters in {cell.labels["model_id"]: cell.parameters for cell in cells if not cell.parameters.twin}.values():
        with contextlib.suppress(EnablerError):  # its cells will say so
            source = source_of(parameters)
            weights = source.folder.glob("*.safetensors" if source.kind == "checkpoint" else "*.bin")
            is_float32 = "float32" in map(source.files.config.get, ("dtype", "torch_dtype"))
            in_float32.append(sum(path.stat().st_size for path in weights) * (1 if is_float32 else 2))
    return _LIBRARIES_BYTES + _COPIES * max(in_float32)


def worker_count(cells: int, cores: int, free_bytes: int, bytes_per_cell: int) -> int:
    return max(1, min(cells, cores, free_bytes // bytes_per_cell))


def check_address(scheduler: str) -> None:
    if not _ADDRESS.fullmatch(scheduler):
        raise BadInput(
            f"--scheduler cannot be {scheduler!r}. Give the address that `dask scheduler` prints, such as "
            "tcp://HOST:8786, or leave it out to run on this machine."
        )


@contextlib.contextmanager
def connected(scheduler: str | None, cells: Sequence[Cell]) -> Iterator[Client]:
    with contextlib.ExitStack() as stack:
        cluster = scheduler or stack.enter_context(_local_cluster(cells))
        try:
            client = stack.enter_context(Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False))
        except OSError as error:
            raise Blocked(
                f"No Dask scheduler answers at {cluster}. Start one with `dask scheduler`, or check the address."
            ) from error
        yield client


@contextlib.contextmanager
def _local_cluster(cells: Sequence[Cell]) -> Iterator[LocalCluster]:
    needed, free = bytes_per_cell(cells), min(psutil.virtual_memory().available, MEMORY_LIMIT)
    workers = worker_count(len(cells), CPU_COUNT, free, needed)
    announce(
        f"{counted(len(cells), 'cell')} on {counted(workers, 'local worker')}: "
        f"a cell may need {needed / 2**30:.0f} GB, and {free / 2**30:.0f} GB are free."
    )
    with contextlib.ExitStack() as stack:
        if "OMP_NUM_THREADS" not in os.environ:  # the cells share the cores
            os.environ["OMP_NUM_THREADS"] = str(CPU_COUNT // workers)
            stack.callback(os.environ.pop, "OMP_NUM_THREADS")
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=False,  # a worker only waits for its cell's child. As a process, it would get our Ctrl-C too
            memory_limit=0,  # the memory is used by a worker's children, which Dask does not count
            protocol="tcp://",
            host=LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},  # its HTTP server runs even without a dashboard
            silence_logs=logging.CRITICAL,
        )
        yield stack.enter_context(cluster)


def outcomes(client: Client, tasks: Sequence[CellTask]) -> Iterator[tuple[Cell, Outcome]]:
    """As they finish. Earlier tasks start first. Raises `Blocked` once the cluster can finish no more."""
    pending = {
        client.submit(task, key=f"cell-{task.run.id}-{index}", priority=-index): task.cell
        for index, task in enumerate(tasks)
    }
    staffed = reported = time.monotonic()
    while pending:
        for future in [future for future in pending if future.done() and not future.cancelled()]:
            yield pending.pop(future), _outcome_of(future)
        workers, now = _count_workers(client, pending), time.monotonic()
        staffed = now if workers else staffed
        if now - staffed > NO_WORKER_SECONDS:
            raise Blocked(f"The scheduler has had no worker for {NO_WORKER_SECONDS} s. Start some, and run this again.")
        if now - reported > _REPORT_SECONDS:
            announce(f"  {counted(len(pending), 'cell')} to go, on {counted(workers, 'worker')}")
            reported = now
        time.sleep(_POLL_SECONDS)


def _count_workers(client: Client, pending: dict[Future, Cell]) -> int:
    with contextlib.suppress(OSError):
        if client.status == "running" and not any(future.cancelled() for future in pending):
            return len(client.nthreads())
    raise Blocked("The scheduler has gone, or has cancelled the cells. Finished ones are kept: run this again.")


def _outcome_of(future: Future) -> Outcome:
    try:
        return future.result()
    except KilledWorker:
        return Outcome("blocked", WORKER_DIED)
    except Exception as error:
        advice = "The scheduler and every worker need the same vlm-enabler as this command."
        return Outcome("blocked", f"Dask could not run this cell: {type(error).__name__}: {error}. {advice}")
