"""One training line on AN4, by descant kaldi and by Kaldi's own script, for each kind of network.

    python -m benchmarks.architectures tdnnf KALDI_CHECKOUT RUNS --seeds 3
    python -m benchmarks.architectures cnn KALDI_CHECKOUT RUNS --seeds 3
    python -m benchmarks.architectures lstm KALDI_CHECKOUT RUNS --seeds 3
    python -m benchmarks.architectures xvector KALDI_CHECKOUT RUNS --seeds 3

It needs Kaldi on PATH, and DESCANT_CORPORA. Runs that are finished in the folder RUNS are only scored.
WERs come through the vosk package. Equal error rates come from Kaldi's binaries, over all pairs of dev.
"""

import argparse
import itertools
import re
import statistics
from pathlib import Path

from benchmarks.adapt import wer
from benchmarks.quality import DESCANT, QUIET, corpus
from benchmarks.recipe import cpu_seconds, lay_out, start
from benchmarks.support.contenders import processor, shell
from benchmarks.support.kaldi_recipe import write_lines
from benchmarks.support.lines import training_line

# By default Kaldi would hold out a third of AN4, and drop much of each shape of chunk.
WHOLE_CORPUS = (
    " --egs.opts '--frames-overlap-per-eg 0 --num-utts-subset 34' --trainer.num-chunk-per-minibatch 32,16,8"
)
RECURRENT = (
    " --egs.chunk-left-context 40 --egs.chunk-left-context-initial 0 --trainer.deriv-truncate-margin 8"
    " --trainer.optimization.shrink-value 0.99 --trainer.num-epochs 8"
)
SPEAKERS = (
    "steps/nnet3/train_raw_dnn.py --cmd run.pl --use-gpu no --stage -1 --egs.dir egs --egs.frames-per-eg 1"
    " --trainer.num-epochs 3 --trainer.optimization.minibatch-size 64 --trainer.optimization.momentum 0.5"
    " --trainer.optimization.proportional-shrink 10 --cleanup.remove-egs false"
    " --trainer.optimization.num-jobs-initial 1 --trainer.optimization.num-jobs-final 1"
    " --trainer.optimization.initial-effective-lrate 0.003"
    " --trainer.optimization.final-effective-lrate 0.0003"
)
_SPEAKER_DATA = """
ln -s {checkout}/egs/sre08/v1/sid .
for split in train dev; do
  compute-vad --vad-energy-threshold=5.5 scp:$split/feats.scp ark,scp:$split/vad.ark,$split/vad.scp
  mkdir voiced_$split && cp $split/{{utt2spk,spk2utt}} voiced_$split
  apply-cmvn-sliding --center=true --cmn-window=300 scp:$split/feats.scp ark:- |
    select-voiced-frames ark:- scp:$split/vad.scp ark,scp:voiced_$split/feats.ark,voiced_$split/feats.scp
done
feat-to-len scp:voiced_train/feats.scp ark,t:voiced_train/all_frames
cd voiced_train && awk '$2 > 100' all_frames > utt2num_frames
for table in feats.scp utt2spk; do ../utils/filter_scp.pl utt2num_frames $table > kept; mv kept $table; done
cd .. && sid/nnet3/xvector/get_egs.sh --nj 1 --min-frames-per-chunk 50 --max-frames-per-chunk 100 \
  --frames-per-iter 300000 --frames-per-iter-diagnostic 10000 --num-repeats 25 --num-heldout-utts 34 \
  voiced_train egs
"""


def run(command: str, log: Path) -> float:
    return cpu_seconds(start(command, log, pinned=False), log)


def prepare(network: str, checkout: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    lay_out("an4", checkout, folder)
    if network == "xvector":
        run(_SPEAKER_DATA.format(checkout=checkout), folder / "egs.log")
        speakers = dict(map(str.split, (folder / "dev/utt2spk").read_text().splitlines()))
        pairs = itertools.combinations(speakers, 2)
        write_lines(
            folder / "trials", (f"{a} {b} {'non' * (speakers[a] != speakers[b])}target" for a, b in pairs)
        )


def xconfig(network: str) -> Path:
    if network == "tdnnf":
        return corpus("an4") / "chain/network.xconfig"
    return Path(__file__).with_name("networks") / f"an4-{network}.xconfig"


def command(network: str, trainer: str, seed: int, out: Path) -> str:
    line = training_line(corpus("an4"), out) + WHOLE_CORPUS + RECURRENT * (network == "lstm")
    line = f"{SPEAKERS} --dir {out}" if network == "xvector" else line
    text = re.sub(r"-file=(\S*/)?", lambda _: f"-file={out}/configs/", xconfig(network).read_text())
    (out / "configs/network.xconfig").write_text(text)
    if trainer == "descant":
        return f"{DESCANT} kaldi {line} --feat-dir train --trainer.srand {seed} {QUIET}"
    return (
        f"python steps/nnet3/xconfig_to_configs.py --config-dir {out}/configs"
        f" --xconfig-file {out}/configs/network.xconfig && python {line} --trainer.srand {seed}"
    )


def word_error_rate(out: Path) -> float:
    given = corpus("an4") / "vosk"
    shell(
        f"rm -rf vosk && {DESCANT} model vosk . vosk --graph {given}/graph --extractor {given}/ivector"
        f" --features {given}/conf/mfcc.conf",
        out,
    )
    return wer(out / "vosk", corpus("an4") / "audio/dev")


def equal_error_rate(out: Path) -> float:
    printed = shell(
        f"echo 'output-node name=output input=tdnn6.affine'"
        f" | nnet3-copy --nnet-config=- {out}/final.raw {out}/x"
        f" && nnet3-xvector-compute --min-chunk-size=25 {out}/x scp:voiced_dev/feats.scp ark:-"
        " | ivector-subtract-global-mean ark:- ark:-"
        f" | ivector-normalize-length ark:- ark:{out}/dev.ark"
        f" && cut -d' ' -f1,2 trials | ivector-compute-dot-products - ark:{out}/dev.ark ark:{out}/dev.ark -"
        " | paste - trials | awk '{print $3, $6}' | compute-eer -",
        out.parent,
    )
    return float(re.search(r"Equal error rate is (\S+)%", printed)[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("network", choices=("tdnnf", "cnn", "lstm", "xvector"))
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("runs", type=lambda text: Path(text).resolve())
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--trainers", nargs="+", choices=("descant", "kaldi"), default=["descant", "kaldi"])
    options = parser.parse_args()
    folder = options.runs / options.network
    if not folder.exists():
        prepare(options.network, options.checkout, folder)
    print(processor())
    score = equal_error_rate if options.network == "xvector" else word_error_rate
    for trainer in options.trainers:
        outs = [folder / f"{trainer}-{seed}" for seed in range(options.seeds)]
        for seed, out in enumerate(outs):
            if not (out / "seconds").exists():
                seconds = run(command(options.network, trainer, seed, out), out.with_suffix(".log"))
                (out / "seconds").write_text(f"{seconds:.0f}")
        scores = [score(out) for out in outs]
        by_seed = (
            f"{score:.2f} in {(out / 'seconds').read_text()} s"
            for score, out in zip(scores, outs, strict=True)
        )
        print(f"{trainer}: {statistics.mean(scores):.2f}% ({', '.join(by_seed)})", flush=True)


if __name__ == "__main__":
    main()
