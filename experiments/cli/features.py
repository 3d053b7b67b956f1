"""The commands for feature stores: compress, export and verify."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from experiments.cli.transcribe import Tiers
from storage.errors import InputError, require
from storage.io.terminal import unescaped

if TYPE_CHECKING:
    from runner.features.audio_source import AudioSource
    from runner.features.compress import Summary

StoreArgument = Annotated[str, Argument(metavar="STORE", help="A folder, or s3://BUCKET/PATH.")]
SOURCE_HELP = (
    "Kaldi data folders, rspecifiers, .ark, .ark.gz, .scp, .npy or .npz files, or stores."
    " With --features: audio, as `descant transcribe` takes it."
)
SECONDS_BETWEEN_LINES = 5


@contextmanager
def _progress() -> Iterator[Callable[["Summary"], None]]:
    """Show one line that updates on a terminal, and otherwise a plain line now and then."""
    start = time.monotonic()
    shown = -float("inf")
    terminal = unescaped(sys.stderr)
    live = terminal.isatty()

    def show(summary: "Summary") -> None:
        nonlocal shown
        now = time.monotonic()
        if live or now - shown >= SECONDS_BETWEEN_LINES:
            shown = now
            rate = summary.frames / (now - start) / 1e6
            line = f"{summary.utterances:,} utterances, {summary.frames:,} frames, {rate:.1f} M frames/s"
            print(f"\r{line}\x1b[K" if live else line, end="" if live else "\n", file=terminal, flush=True)

    try:
        yield show
    finally:
        if live:
            print("\r\x1b[K", end="", file=terminal, flush=True)


def _report(summary: "Summary") -> None:
    for reason in summary.skipped:
        print(f"skipped {reason}")
    skipped = f", and skipped {len(summary.skipped):,}" if summary.skipped else ""
    print(
        f"Stored {summary.utterances:,} utterances ({summary.frames:,} frames of dimension {summary.dim}) "
        f"in {summary.store}{skipped}"
    )
    if summary.total_utterances != summary.utterances:
        print(f"The store now holds {summary.total_utterances:,} utterances")
    if summary.resumed_shards:
        print(f"Resumed: {summary.resumed_shards:,} of {summary.shards:,} shards were already finished")
    print(f"Size: {summary.stored_bytes / 1e6:,.2f} MB, a ratio of {summary.ratio:.2f} to float32")
    if summary.passed_through:
        print(f"Already compressed, and stored byte for byte: {summary.passed_through:,} utterances")
    if summary.rms_error is None:
        print("Quantisation error: none added")
    else:
        share = f" ({summary.relative_error:.2%} of the standard deviation)" if summary.relative_error else ""
        print(
            f"Quantisation error of a sample: {summary.rms_error:.3g} RMS{share}, "
            f"{summary.largest_error:.3g} at most"
        )


def _audio_source(
    sources: list[str], conf: str, extractor: str | None, allow_commands: bool, tiers: list[str]
) -> "AudioSource":
    from components.features.front_end import FrontEnd
    from experiments.progress import Display
    from runner.features.audio_source import AudioSource, in_store_order
    from runner.pipeline.read import CorpusReader
    from storage.corpus.corpus import Corpus
    from storage.corpus.reading import find_format
    from storage.io.locations import open_folder

    front_end = FrontEnd.read(conf, open_folder(extractor) if extractor else None)
    with Display() as display:
        reader = CorpusReader(allow_commands, display, tiers)
        corpora = [
            in_store_order(reader.read(source), find_format(source).store_order, has_ivectors=bool(extractor))
            for source in sources
        ]
    corpus = corpora[0] if len(corpora) == 1 else Corpus(chain.from_iterable(corpora))
    return AudioSource(sources, corpus, front_end)


def compress(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help=SOURCE_HELP)],
    store: StoreArgument,
    features: Annotated[
        str | None,
        Option(metavar="CONF", help="Compute them from audio, as this mfcc.conf or fbank.conf says."),
    ] = None,
    extractor: Annotated[
        str | None, Option(metavar="DIR", help="With --features: add online i-vectors from this extractor.")
    ] = None,
    tier: Tiers = None,
    method: Annotated[str, Option(help="auto, or Kaldi's compression method 1 to 7.")] = "auto",
    workers: Annotated[int | None, Option(help="Threads, processes or Ray tasks at a time.")] = None,
    append: Annotated[bool, Option("--append", help="Add to the store, all or nothing.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace what the store holds.")] = False,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Leave out bad utterances, and list them.")] = False,
    allow_commands: Annotated[
        bool, Option("--allow-commands", help="Run the shell commands that scp files hold.")
    ] = False,
    address: Annotated[str | None, Option(help="Run on this Ray cluster. Default: RAY_ADDRESS.")] = None,
    tracking: Annotated[bool, Option("--tracking", help="Log the job to MLflow.")] = False,
) -> None:
    """Compress features, or those of audio, into a store. After an interruption, the same command goes on."""
    from runner.features.compress import compress as run

    require(features or not extractor, "--extractor needs --features")
    require(features or not tier, "--tier needs --features")
    started = time.time()
    with _progress() as show:
        summary = run(
            _audio_source(sources, features, extractor, allow_commands, tier or []) if features else sources,
            store,
            method=method,
            workers=workers,
            append=append,
            overwrite=overwrite,
            skip_bad=skip_bad,
            allow_commands=allow_commands,
            address=address,
            progress=show,
        )
    _report(summary)
    if tracking:
        from experiments.tracking import log_compression

        settings = {"sources": sources, "store": summary.store, "method": method, "append": append}
        settings |= {"features": features, "extractor": extractor} if features else {}
        log_compression(summary, settings, started, lambda text: print(text, file=sys.stderr))


def export(
    store: StoreArgument,
    wspecifier: Annotated[str, Argument(help="Such as ark:FILE, ark,scp:ARK,SCP, ark,t:- or 'ark:| CMD'.")],
    compressed: Annotated[bool, Option("--compressed", help="Write the stored bytes, not floats.")] = False,
) -> None:
    """Write a store's features as a Kaldi table."""
    from storage.codec.compressed import CompressedMatrix
    from storage.kaldi.specifiers import parse_wspecifier
    from storage.kaldi.tables import TableWriter
    from storage.store.reader import Store

    if compressed and not parse_wspecifier(wspecifier).binary:
        raise InputError("--compressed needs a binary ark: text cannot hold compressed matrices")
    features = Store(store)
    with TableWriter(wspecifier) as table:
        for key, blob in features.blobs():
            matrix = CompressedMatrix(blob)
            table.write(key, matrix if compressed else matrix.decode())
    print(f"Exported {len(features):,} utterances", file=sys.stderr)


def verify(store: StoreArgument) -> None:
    """Check a store's checksums, and name the damaged utterances."""
    from storage.store.reader import Store

    features = Store(store)
    damaged: set[str | None] = set()
    for key, why in features.damage():
        print(f"{key}: {why}" if key else why)
        damaged.add(key)
    if damaged:
        count = len(damaged - {None})
        raise InputError(
            f"{features.url} is damaged: {count:,} of {len(features):,} utterances are unreadable"
        )
    print(f"{features.url}: all {len(features):,} utterances are intact")
