"""The experiments by name, and their options. Importing this loads no experiment."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from malkin_core.errors import InputError
from malkin_core.kinds import Kind


class Experiment(NamedTuple):
    group: str
    function: str  # Within `malkin_lab`.
    about: str


def _group(group: str, package: str, *rows: tuple[str, str, str]) -> dict[str, Experiment]:
    return {name: Experiment(group, f"{package}.{where}", about) for name, where, about in rows}


EVALUATION = _group(
    "product",
    "evaluation",
    ("names", "names:names", "Right names, wrong names and strangers named"),
    ("portable-names", "names:portable_names", "The same, of the portable model"),
    ("accuracy", "accuracy:accuracy", "The model, its members, two yardsticks"),
    ("calibration", "accuracy:calibration", "Confidence against accuracy"),
    ("robustness", "accuracy:robustness", "Junk, swaps and reordering"),
    ("parts", "accuracy:parts", "Samples without their opcodes, or their traits"),
    ("noise", "accuracy:noise", "Tensors with an owner's noise"),
    ("left-out", "unknown:left_out", "Each family as a stranger"),
    ("benign", "unknown:benign", "Programs that are no malware"),
    ("new-family", "unknown:new_family", "A refit after five uploads"),
    ("campaigns", "unknown:campaigns", "Clusters of twenty samples of a new family"),
    ("ten-samples", "few_samples:ten_samples", "Ten samples a family"),
    ("augmentation", "few_samples:augmentation", "What the CVAE-GAN adds"),
    ("sharing", "consortium:sharing", "Five owners, alone and together"),
    ("mislabelling", "consortium:mislabelling", "One owner mislabels half"),
) | _group(
    "papers",
    "papers",
    ("csmc", "csmc:csmc", "Five codecs at four ratios: accuracy, PSNR, noise"),
    ("demi-selection", "demi:selection", "Thresholds for opcodes"),
    ("demi-word2vec", "demi:word2vec", "Trained or closed form"),
    ("demi-uncompressed", "demi:uncompressed", "Whole matrices"),
    ("demi-ten-folds", "demi:ten_folds", "Its table 4"),
    ("demi-growing", "demi:growing", "Five rounds of more generation"),
    ("demi-shrinking", "demi:shrinking", "Eight rounds of less data"),
)
LEAKAGE = _group(
    "leakage",
    "leakage",
    ("views", "reconstruction:reconstruction", "A sample's views from its tensor"),
    ("traits", "traits:traits", "A sample's imports and permissions from its tensor"),
    ("reverting", "reverting:reverting", "A sample's instructions from its tensor"),
    ("known-file", "known_file:known_file", "Whether a file is stored"),
    ("membership", "membership:membership", "Whether a file trained the model"),
    ("portable", "portable:portable", "What the portable model's file gives away"),
    ("tradeoff", "tradeoff:tradeoff", "Accuracy against leakage"),
)


@dataclass(frozen=True)
class Suite:
    """A command's experiments, and what its report says of them all."""

    command: str
    noun: str  # What a result in JSON calls its experiment.
    experiments: dict[str, Experiment]
    default: tuple[str, ...]
    title: str
    method: str

    def choose(self, words: Sequence[str]) -> list[str]:
        """The experiments that these names and groups stand for, in the catalogue's order."""
        asked = ["product" if word == "targets" else word for word in words]  # Its name in 0.1.0.
        aliases = {name: {"all", name, what.group} for name, what in self.experiments.items()}
        if wrong := [word for word in asked if word not in set().union(*aliases.values())]:
            names = ", ".join(self.experiments)
            raise InputError(f"there is no {self.noun} {wrong[0]!r}: choose from {names}")
        return [name for name in aliases if aliases[name].intersection(asked)]


EVAL = Suite(
    "eval",
    "experiment",
    EVALUATION,
    ("names", "accuracy"),
    "malkin on {}",
    "A group lies in one fold and is scored once; every codec is learned inside its fold.",
)
AUDIT = Suite(
    "audit",
    "part",
    LEAKAGE,
    ("all",),
    "What malkin reveals of {}",
    "Each attack stands beside what the family alone would give. The attacks are lower bounds: "
    "a better one, or a larger corpus, may learn more.",
)


@dataclass(frozen=True)
class LabOptions:
    """The options of both commands, each under the name of its flag."""

    corpus: Path
    manifest: Path | None = None
    kind: Kind | None = None
    device: str = "cpu"
    effort: float = 1.0
    kernel_only: bool = False
    folds: int | None = None
    seeds: int = 10
    subsample: int | None = None
    benign: Sequence[Path] = ()
    starter_codec: bool = False
    side: Sequence[int] = ()
    noise: Sequence[float] = ()
    family_size: Sequence[int] = ()

    def flags(self) -> str:
        """The command line that gives these options."""
        words = []
        for name, value in vars(self).items():
            if value != getattr(LabOptions, name, None):
                for one in value if isinstance(value, list | tuple) else [value]:
                    words += [f"--{name.replace('_', '-')}", *([] if one is True else [str(one)])]
        return shlex.join(words)
