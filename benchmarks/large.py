"""Large inputs. TRAIN is a manifest of real speech, such as mini LibriSpeech's train.tsv.

    python -m benchmarks.large manifest RUNS TRAIN [-- flags for descant build]
    python -m benchmarks.large recording RUNS TRAIN --model VOSK_MODEL
    python -m benchmarks.large cluster RUNS TRAIN [--hours 20 200] -- --valid dev.tsv --lexicon ...

manifest   what `descant build` spends on a million rows before it opens any audio
recording  the memory of `transcribe` and of `compress --features`, on MP3 files of ten minutes and ten hours
cluster    a build from copies under new names, through `ray job submit` on three local nodes. One is killed
           during the alignment. It trains for a small fraction of an epoch
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import count, cycle, islice
from pathlib import Path

import av
import psutil
import soundfile

from benchmarks.support.contenders import peak_resident, processor
from benchmarks.support.watching import Watch
from runner.pipeline.features import mfcc_conf
from storage.corpus.reading import read_corpus
from storage.corpus.utterance import Utterance
from tests.cluster import RAY, Cluster, free_port
from tests.training import end_tree

DESCANT = [sys.executable, "-m", "descant"]
CORES = os.sched_getaffinity(0)
RATE = 16000
NODES = 3
SEGMENT_SECONDS = 10
BRIEF = ["--preset", "large", "--epochs", "0.002", "--allow-worse"]


def write_manifest(path: Path, columns: str, rows: Iterable[tuple]) -> Path:
    with path.open("w", encoding="utf-8") as stream:
        print(*columns.split(), sep="\t", file=stream)
        for row in rows:
            print(*row, sep="\t", file=stream)
    return path


def manifest(options: argparse.Namespace, utterances: list[Utterance], flags: list[str]) -> None:
    texts = {
        utterance.key: " ".join(str(utterance.text).split()[: options.words]) for utterance in utterances
    }
    rows = (
        (f"{options.runs}/audio/{number:07}-{utterance.key}.flac", f"s{number // 100}", texts[utterance.key])
        for number, utterance in enumerate(islice(cycle(utterances), 1_000_000))
    )
    path = write_manifest(options.runs / "million.tsv", "path speaker text", rows)
    run = Watch([*DESCANT, "build", path, "--out", options.runs / "out", *flags], options.runs / "log", CORES)
    run.wait_for_stage("checking")
    seconds = sum(psutil.Process(run.process.pid).cpu_times()[:4])
    peak = peak_resident(run.process.pid)
    run.process.send_signal(signal.SIGINT)
    run.finish(may_fail=True)
    print(f"a million rows, {path.stat().st_size / 1e6:.0f} MB: {seconds:.1f} CPU s, {peak / 1e6:.0f} MB")


def write_mp3(path: Path, utterances: list[Utterance], seconds: int) -> None:
    written = 0
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libmp3lame", RATE, layout="mono")
        for utterance in cycle(utterances):
            samples = soundfile.read(utterance.audio, dtype="float32")[0][: seconds * RATE - written]
            if not len(samples):
                break
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.rate = RATE
            frame.pts = written
            file.mux(stream.encode(frame))
            written += len(samples)
        file.mux(stream.encode())


def recording(options: argparse.Namespace, utterances: list[Utterance], flags: list[str]) -> None:
    conf = options.runs / "mfcc.conf"
    conf.write_bytes(mfcc_conf(RATE))
    for minutes in 10, 600:
        path = options.runs / f"{minutes}.mp3"
        write_mp3(path, utterances, 60 * minutes)
        starts = range(0, 60 * minutes, SEGMENT_SECONDS)
        rows = [(f"u{start}", path, start, start + SEGMENT_SECONDS) for start in reversed(starts)]
        segments = write_manifest(path.with_suffix(".tsv"), "id path start end", rows)
        commands = {
            "compress": ["compress", segments, path.with_suffix(".zarr"), "--features", conf],
            "transcribe": ["transcribe", options.model, path],
        }
        for name, words in commands.items():
            run = Watch([*DESCANT, *words, *flags], options.runs / f"{name}-{minutes}.log", CORES).finish()
            print(
                f"{name}, {minutes} minutes: {run.cpu_seconds:.0f} CPU s,"
                f" {run.peak_bytes / 1e6:.0f} MB in its largest process",
                flush=True,
            )


def copies(utterances: list[Utterance], hours: float, folder: Path) -> Iterator[tuple]:
    """Yield a manifest's rows for so many hours. Each copy is a link, or they would share their decoding."""
    folder.mkdir()
    lengths = [soundfile.info(utterance.audio).duration for utterance in utterances]
    left = 3600 * hours
    for copy in count():
        for utterance, seconds in zip(utterances, lengths, strict=True):
            if left <= 0:
                return
            source = Path(utterance.audio)
            link = folder / f"c{copy}-{utterance.key}{source.suffix}"
            link.symlink_to(source)
            left -= seconds
            yield link, f"c{copy}-{utterance.speaker}", utterance.text


def find_driver(head: int) -> psutil.Process:
    for process in psutil.Process(head).children(recursive=True):
        with suppress(psutil.Error):
            if "build" in process.cmdline():
                return process
    raise SystemExit("the job's driver is not among the head node's processes")


def rehearse(train: Path, out: Path, flags: list[str]) -> tuple[Watch, int]:
    """Build on a local cluster, and kill a node. Returns the run, and the driver's peak memory."""
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp"))
        ray = Cluster(Path(home))
        ports = [f"--port={ray.port}", f"--dashboard-port={ray.api.rpartition(':')[2]}"]
        ports.append(f"--ray-client-server-port={free_port()}")
        head = stack.enter_context(ray.node("--head", "--num-cpus=0", f"--temp-dir={home}", *ports))
        nodes = [stack.enter_context(ray.extra_node("--num-cpus=1")) for _ in range(NODES)]
        submit = [*RAY, "job", "submit", f"--address={ray.api}", "--"]
        command = [*submit, "descant", "build", train, "--out", out, *BRIEF, *flags]
        run = Watch(command, out.with_suffix(".log"), CORES, env={**ray.env, "PYTHONUNBUFFERED": "1"})
        run.wait_for_stage("aligning")
        driver = find_driver(head.pid)
        time.sleep(10)
        end_tree(nodes[0].pid)
        peak = 0
        with suppress(OSError, IndexError):  # once the driver has ended
            while not run.has_ended:
                peak = peak_resident(driver.pid)
                time.sleep(0.2)
        return run.finish(), peak


def cluster(options: argparse.Namespace, utterances: list[Utterance], flags: list[str]) -> None:
    seconds = []
    for hours in options.hours:
        rows = copies(utterances, hours, options.runs / f"audio-{hours}")
        train = write_manifest(options.runs / f"{hours}.tsv", "path speaker text", rows)
        run, peak = rehearse(train, options.runs / f"out-{hours}", flags)
        print(f"{hours} hours: {run.seconds:.0f} s, and {peak / 1e6:.0f} MB in the driver")
        run.print_stages()
        sys.stdout.flush()
        seconds.append(run.seconds)
    growth = options.hours[-1] / options.hours[0]
    print(f"{growth:g} times the audio took {seconds[-1] / seconds[0]:.1f} times as long")


def main() -> None:
    parts = {"manifest": manifest, "recording": recording, "cluster": cluster}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    for name in ("runs", "train", "--model"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--hours", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--words", type=int, default=10, help="at most, in a row of the manifest")
    words = [*sys.argv[1:], "--"]
    options = parser.parse_args(words[: words.index("--")])
    options.runs.mkdir(parents=True)
    print(processor())
    parts[options.part](options, list(read_corpus(options.train)), words[words.index("--") + 1 : -1])


if __name__ == "__main__":
    main()
