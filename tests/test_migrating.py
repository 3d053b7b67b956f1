"""The commands of docs/migrating.md, as written there, on recipe folders laid out from the corpora."""

import re
import shlex
import sys
from pathlib import Path

from components.formats.files import load_model
from runner.settings import Settings
from tests.training import metrics

PAGE = (Path(__file__).parents[1] / "docs/migrating.md").read_text()


def run_section(kaldi, title, corpus, set_up, **variables):
    section = PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]
    script = [
        "set -eu",
        *(f"{name}={shlex.quote(str(value))}" for name, value in variables.items()),
        f'descant() {{ {shlex.quote(sys.executable)} -m experiments "$@" --no-tracking --threads 1; }}',
        "mkdir -p $dir/configs",
        set_up,
        *re.findall(r"```bash\n(.*?)```", section, re.DOTALL),
    ]
    kaldi("\n".join(script), cwd=corpus)


def test_a_chain_recipe_from_lattices(kaldi, corpora, tmp_path):
    set_up = """
        mkdir $train_data_dir $ivector_dir $lat_dir $tree_dir
        cp train/{feats.scp,utt2spk} $train_data_dir
        cp train/{ivector_online.scp,ivector_period} $ivector_dir && echo an-id > $ivector_dir/final.ie.id
        cp gmm/final.mdl train/lat.1.gz $lat_dir
        cp chain/{tree,phones.txt} $tree_dir && cp chain/0.trans_mdl $tree_dir/final.mdl
        gunzip -c train/lat.1.gz | lattice-best-path ark:- ark:/dev/null ark:- |
          convert-ali --frame-subsampling-factor=3 gmm/final.mdl chain/0.trans_mdl chain/tree ark:- ark:- |
          gzip > $tree_dir/ali.1.gz
        cp chain/network.xconfig $dir/configs
    """
    folders = {
        name: tmp_path / name for name in ("train_data_dir", "ivector_dir", "lat_dir", "tree_dir", "dir")
    }
    run_section(kaldi, "A chain recipe", corpora / "an4", set_up, epochs=0.25, **folders)

    out = folders["dir"]
    assert metrics(out)[0]["train_objective"] < -0.5 < -0.2 < metrics(out)[-1]["train_objective"] < 0
    assert {"final.mdl", "tree", "phones.txt", "cmvn_opts", "final.ie.id"} <= {p.name for p in out.iterdir()}
    assert (out / "frame_subsampling_factor").read_text() == "3\n"
    scored = kaldi(
        f"nnet3-chain-compute-prob --leaky-hmm-coefficient=0.1 {out}/final.raw chain/den.fst"
        " 'ark:nnet3-chain-merge-egs --minibatch-size=1:64 ark:chain/dev.cegs ark:- |'",
        cwd=corpora / "an4",
    )
    assert float(re.search(r"log-probability for 'output' is (\S+)", scored.stderr)[1]) > -0.2


def test_a_cross_entropy_recipe_from_alignments(kaldi, corpora, tmp_path):
    set_up = "cp gmm/{final.mdl,tree} dev/ali.1.gz $ali_dir && cp nnet/network.xconfig $dir/configs"
    folders = {"train_data_dir": "dev", "ali_dir": tmp_path, "dir": tmp_path / "dir"}
    run_section(kaldi, "A cross-entropy recipe", corpora / "fsdd", set_up, epochs=1, **folders)
    assert len(load_model(tmp_path / "dir/final.mdl").priors) == 240
    assert (tmp_path / "dir/tree").read_bytes() == (tmp_path / "tree").read_bytes()


def test_the_flags_that_it_offers_exist():
    ours = " ".join(row.split(" | ")[1] for row in PAGE.split("## Options")[1].splitlines() if " | " in row)
    flags = set(re.findall(r"`--([a-z0-9-]+)", ours))
    assert len(flags) > 20 and flags <= {field.alias for field in Settings.model_fields.values()}
