"""Feature compression beside its peers. Needs Linux, Kaldi on PATH and the `bench` extra.

    python -m benchmarks.compress speed      # the command, decoding, random chunks, size and lilcom
    python -m benchmarks.compress scaling    # ten times the input
    python -m benchmarks.compress many       # two million short utterances

Inputs are synthetic and are read from the page cache. Rivals take turns, and the best turn counts.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from descant import CompressedMatrix, Store
from storage.codec.compressed import decode_rows
from storage.kaldi.tables import TableWriter

DIM = 40
CHUNK = 150
CORES = sorted(os.sched_getaffinity(0))
DESCANT = [sys.executable, "-m", "descant"]
PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1]))"
OPEN = """
import sys, time
resident = lambda: int(open('/proc/self/statm').read().split()[1]) * 4096
start = time.perf_counter()
from descant import Store
before = resident()
store = Store(sys.argv[1])
store.blob(store.index(store.key(len(store) - 1)))
print(time.perf_counter() - start, (resident() - before) / len(store))
"""


def utterances(gigabytes: float) -> Iterator[np.ndarray]:
    """Like MFCCs: smooth in time, heavy-tailed, and smaller in the later columns."""
    random = np.random.default_rng(0)
    tape = lfilter([1], [1, -0.9], random.standard_t(5, (200_000, DIM)), axis=0)
    tape = (tape * 8 / np.sqrt(np.arange(1, DIM + 1)) + random.normal(0, 5, DIM)).astype(np.float32)
    left = gigabytes * 1e9
    while left > 0:
        start = random.integers(len(tape) - 1600)
        rows = random.integers(200, 1601)
        left -= 4 * DIM * rows
        yield tape[start : start + rows]


def write_ark(path: Path, gigabytes: float) -> Path:
    with TableWriter(f"ark:{path}") as table:
        for i, matrix in enumerate(utterances(gigabytes)):
            table.write(f"speaker{i // 50:05d}-{i:08d}", matrix)
    return path


def run(*command: object, cores: int = 1) -> str:
    def pin() -> None:
        os.sched_setaffinity(0, CORES[:cores])

    words = [str(word) for word in command]
    return subprocess.run(words, check=True, capture_output=True, text=True, preexec_fn=pin).stdout


def race(rivals: dict[str, Callable[[], object]], turns: int, reset: Callable = lambda: None) -> list[float]:
    """Each rival's best time by the wall clock."""
    best = dict.fromkeys(rivals, np.inf)
    for _ in range(turns):
        for name, work in rivals.items():
            reset()
            start = time.perf_counter()
            work()
            best[name] = min(best[name], time.perf_counter() - start)
    for name, seconds in best.items():
        print(f"    {name}: {seconds:.3f} s")
    return list(best.values())


def report(work: str, figure: str, target: str, met: bool) -> None:
    print(f"{work}: {figure} (target: {target}; {'met' if met else 'MISSED'})", flush=True)


def files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def command_speed(ark: Path, store: Path, packed: Path, turns: int) -> None:
    def compress_on(cores: int) -> Callable[[], object]:
        return lambda: run(*DESCANT, "compress", ark, store, "--workers", cores, cores=cores)

    wspecifier = f"ark,scp:{packed},{packed.with_suffix('.scp')}"
    rivals = {
        "copy-feats --compress=true": lambda: run("copy-feats", "--compress=true", f"ark:{ark}", wspecifier),
        "descant compress, one core": compress_on(1),
        "descant compress, two cores": compress_on(2),
    }
    kaldi, one, two = race(rivals, turns, lambda: (shutil.rmtree(store, ignore_errors=True), os.sync()))
    report("The command on one core", f"{kaldi / one:.1f}x Kaldi", "2.5x", kaldi / one >= 2.5)
    report("The command on two cores", f"{one / two:.2f}x one core", "1.7x", one / two >= 1.7)
    excess = sum(path.stat().st_size for path in files_in(store)) / packed.stat().st_size - 1
    report("Size", f"{excess:+.2%} of Kaldi's compressed ark", "within 1%", abs(excess) <= 0.01)


def decoding_speed(store: Store, packed: Path, turns: int) -> None:
    import kaldi_native_io

    def native() -> None:
        with kaldi_native_io.SequentialFloatMatrixReader(f"ark:{packed}") as table:
            for _ in table:
                pass

    # feat-to-len decodes each matrix and writes only its length, so it is Kaldi's cheapest full decode.
    rivals = {
        "Kaldi (feat-to-len)": lambda: run("feat-to-len", f"ark:{packed}", "ark:/dev/null"),
        "kaldi_native_io": native,
        "Store.items()": lambda: sum(1 for _ in store.items()),
    }
    *peers, seconds = race(rivals, turns)
    ratio = min(peers) / seconds
    rate = store.rows.sum() / seconds / 1e6
    report("Decoding", f"{rate:.0f} M frames/s, {ratio:.1f}x the faster peer", "4x", ratio >= 4)


def chunk_speed(store: Store, packed: Path, turns: int) -> None:
    import kaldiio

    random = np.random.default_rng(1)
    numbers = random.integers(len(store), size=4000)
    starts = random.integers(store.rows[numbers] - CHUNK).tolist()
    chunks = [(store.key(i), start) for i, start in zip(numbers, starts, strict=True)]
    places = dict(line.split() for line in packed.with_suffix(".scp").read_text().splitlines())
    open_files: dict = {}

    def read_with_kaldiio(key: str, start: int) -> np.ndarray:
        return kaldiio.load_mat(f"{places[key]}[{start}:{start + CHUNK - 1}]", fd_dict=open_files)

    key, start = chunks[0]
    np.testing.assert_allclose(
        store.read(key, start, start + CHUNK), read_with_kaldiio(key, start), atol=1e-3
    )
    rivals = {
        "kaldiio": lambda: sum(len(read_with_kaldiio(key, start)) for key, start in chunks),
        "Store.read()": lambda: sum(len(store.read(key, start, start + CHUNK)) for key, start in chunks),
    }
    peer, seconds = race(rivals, turns)
    rate = len(chunks) * CHUNK / seconds / 1e6
    figure = f"{rate:.1f} M frames/s, {peer / seconds:.1f}x kaldiio"
    report("Random chunks", figure, "3 M frames/s and 5x", rate >= 3 and peer / seconds >= 5)


def beside_lilcom() -> None:
    import lilcom

    def decode(blob: bytes) -> np.ndarray:
        out = np.empty(CompressedMatrix(blob).shape, np.float32)
        decode_rows(blob, 0, out)
        return out

    sample = list(utterances(0.05))
    values = sum(matrix.size for matrix in sample)
    codecs: dict[str, tuple[Callable, Callable]] = {
        "Descant": (lambda matrix: CompressedMatrix.encode(matrix).blob, decode)
    }
    for tick in (-5, -2, -1):  # -5 is Lhotse's setting. lilcom changes its input, so it gets a copy.
        codecs[f"lilcom, tick_power={tick}"] = (
            lambda matrix, tick=tick: lilcom.compress(matrix.copy(), tick_power=tick),
            lilcom.decompress,
        )
    for name, (encode, decode) in codecs.items():
        start = time.process_time()
        blobs = [encode(matrix) for matrix in sample]
        middle = time.process_time()
        for blob in blobs:
            decode(blob)
        end = time.process_time()
        errors = np.concatenate([decode(blob) - matrix for blob, matrix in zip(blobs, sample, strict=True)])
        print(
            f"{name}: {sum(map(len, blobs)) / values:.2f} bytes a value, "
            f"error {errors.std(dtype=float):.4f} RMS and {np.abs(errors).max():.3f} at most, "
            f"encodes {4e-6 * values / (middle - start):.0f} MB/s, "
            f"decodes {4e-6 * values / (end - middle):.0f} MB/s"
        )


def speed(folder: Path, options: argparse.Namespace) -> None:
    ark = write_ark(folder / "feats.ark", options.gigabytes or 2)
    packed = folder / "packed.ark"
    print(f"Input: {ark.stat().st_size / 1e9:.2f} GB")
    command_speed(ark, folder / "store", packed, options.turns)
    os.sched_setaffinity(0, CORES[:1])
    decoding_speed(Store(folder / "store"), packed, options.turns)
    chunk_speed(Store(folder / "store"), packed, options.turns)
    beside_lilcom()


def scaling(folder: Path, options: argparse.Namespace) -> None:
    store = folder / "store"
    peaks = {}

    def rival(gigabytes: float) -> Callable[[], None]:
        ark = write_ark(folder / f"{gigabytes}.ark", gigabytes)
        program = f"{PEAK}; from experiments.cli import main; main()"

        def work() -> None:
            printed = run(sys.executable, "-c", program, "compress", ark, store, "--workers", 1)
            peaks[gigabytes] = int(printed.split(" kB")[0].split()[-1]) / 1024

        return work

    small = options.gigabytes or 1
    rivals = {f"{size:g} GB": rival(size) for size in (small, 10 * small)}
    once, tenfold = race(rivals, options.turns, lambda: (shutil.rmtree(store, ignore_errors=True), os.sync()))
    report("Ten times the input", f"{tenfold / once:.1f} times the time", "11", tenfold / once <= 11)
    low, high = peaks.values()
    report("Peak memory", f"{low:.0f} MB, then {high:.0f} MB", "flat", high < 1.25 * low)


def many(folder: Path, _: argparse.Namespace) -> None:
    ark = folder / "short.ark"
    store = folder / "store"
    blobs = [CompressedMatrix.encode(matrix[: 10 + i % 10]).blob for i, matrix in enumerate(utterances(0.01))]
    with ark.open("wb") as stream:
        for i in range(2_000_000):
            stream.write(b"speaker%05d-%08d \0B%b" % (i // 50, i, blobs[i % len(blobs)]))
    race({"descant compress": lambda: run(*DESCANT, "compress", ark, store, "--workers", 1, cores=2)}, 1)
    files = len(files_in(store))
    seconds, memory = min(tuple(map(float, run(sys.executable, "-c", OPEN, store).split())) for _ in range(3))
    report("Two million utterances", f"{files} files", "under 1,000", files < 1000)
    report("Import, open and one read", f"{seconds:.2f} s", "about 1 s", seconds <= 1.2)
    report("Memory", f"{memory:.0f} bytes an utterance, with 21-byte keys", "under 100", memory < 100)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, scaling, many)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts, nargs="?", default="speed")
    parser.add_argument("--gigabytes", type=float, help="of float32 input")
    parser.add_argument("--turns", type=int, default=2)
    arguments = parser.parse_args()
    CompressedMatrix.encode(np.ones((1, 1)))  # The kernels compile once for each installation.
    with tempfile.TemporaryDirectory() as scratch:
        parts[arguments.part](Path(scratch), arguments)
