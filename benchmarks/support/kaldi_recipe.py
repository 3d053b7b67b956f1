"""Kaldi's whole recipe for Mboshi, from audio and text to a graph, as its corpus's README describes it."""

import gzip
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.quality import corpus
from benchmarks.support.contenders import shell
from benchmarks.support.lines import training_line
from storage.corpus.utterance import Utterance

_JOB = "--nj 1 --cmd run.pl"
_BEFORE_TRAINING = f"""
utils/prepare_lang.sh dict '<unk>' lang_work lang
arpa2fst --disambig-symbol=#0 --read-symbol-table=lang/words.txt lm.arpa lang/G.fst
cp -r train plain
steps/make_mfcc.sh {_JOB} --mfcc-config plain.conf plain && steps/compute_cmvn_stats.sh plain
steps/make_mfcc.sh {_JOB} --mfcc-config mfcc.conf train && steps/compute_cmvn_stats.sh train
utils/subset_data_dir.sh --shortest plain 1500 short
steps/train_mono.sh {_JOB} short lang mono
steps/align_si.sh {_JOB} plain lang mono mono_ali
steps/train_lda_mllt.sh --cmd run.pl 1000 8000 plain lang mono_ali tri
steps/align_fmllr_lats.sh {_JOB} --generate-ali-from-lats true plain lang tri lats
cp -r lang chain_lang
steps/nnet3/chain/gen_topo.py $(cat lang/phones/{{nonsilence,silence}}.csl) > chain_lang/topo
steps/nnet3/chain/build_tree.sh --cmd run.pl --frame-subsampling-factor 3 \
    --context-opts '--context-width=2 --central-position=1' 500 plain chain_lang lats tree
sed -i "s/dim=448/dim=$(tree-info tree/tree | awk '/num-pdfs/ {{print $2}}')/" kaldi/configs/network.xconfig
python steps/nnet3/xconfig_to_configs.py --config-dir kaldi/configs \
    --xconfig-file kaldi/configs/network.xconfig
"""


def link_scripts(checkout: Path, folder: Path) -> None:
    shell(f"ln -s {checkout}/egs/wsj/s5/{{steps,utils}} . && touch path.sh", folder)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in sorted(lines, key=str.encode)))


def lay_out(utterances: Sequence[Utterance], checkout: Path, folder: Path) -> str:
    """Write the recipe's inputs, with a ready language model. Returns the script, which makes kaldi/graph."""
    link_scripts(checkout, folder)
    write_lines(folder / "train/wav.scp", (f"{utterance.key} {utterance.audio}" for utterance in utterances))
    write_lines(folder / "train/text", (f"{utterance.key} {utterance.text}" for utterance in utterances))
    write_lines(
        folder / "train/utt2spk",
        (f"{utterance.key} {utterance.key.partition('_')[0]}" for utterance in utterances),
    )
    shell("utils/utt2spk_to_spk2utt.pl train/utt2spk > train/spk2utt", folder)
    words = {word for utterance in utterances for word in str(utterance.text).split()}
    write_lines(folder / "dict/lexicon.txt", ["<unk> SPN", *(f"{word} {' '.join(word)}" for word in words)])
    write_lines(folder / "dict/nonsilence_phones.txt", set("".join(words)))
    write_lines(folder / "dict/silence_phones.txt", ["SIL", "SPN"])
    write_lines(folder / "dict/optional_silence.txt", ["SIL"])
    write_lines(folder / "plain.conf", ["--use-energy=false"])
    shutil.copyfile(corpus("mboshi") / "mfcc.conf", folder / "mfcc.conf")
    (folder / "lm.arpa").write_bytes(gzip.decompress((corpus("mboshi") / "lm.arpa.gz").read_bytes()))
    line = training_line(corpus("mboshi"), folder / "kaldi")
    return f"{_BEFORE_TRAINING}python {line}\nutils/mkgraph.sh --self-loop-scale 1.0 lang kaldi kaldi/graph"
