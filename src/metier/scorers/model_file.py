"""`Model`, the contents of a model file: a taxonomy, a calibration, a scorer's data and a card."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from metier.metrics.calibration import Calibration
from metier.storage import PACKAGE_DATA, read_archive, write_archive
from metier.taxonomy.serialization import pack_taxonomy, unpack_taxonomy
from metier.taxonomy.taxonomy import Taxonomy

SOC_MODEL_PATH = PACKAGE_DATA / "soc.metier"
ISCO_MODEL_PATH = PACKAGE_DATA / "isco.metier"
# Format 2 adds the duty index, without which an older reader would give other answers.
FORMAT = 2
_SCORER_PREFIX = "scorer/"
_DIGEST_LENGTH = 8


@dataclass(frozen=True, eq=False)
class Model:
    """A model as it is saved.

    Attributes:
        scorer: The kind of scorer: "static", "subword", "transformer" or "matcher".
        settings: The scorer's JSON settings.
        members: The scorer's files, by name.
        card: JSON notes on how the model was made. They do not affect answers.
    """

    taxonomy: Taxonomy
    calibration: Calibration
    scorer: str
    settings: dict[str, Any]
    members: dict[str, bytes] = field(default_factory=dict)
    card: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        """The taxonomy, its release, the kind of scorer, and a digest of its data and calibration."""
        checksums = {name: zlib.crc32(content) for name, content in self.members.items()}
        text = json.dumps([self.settings, _pack_calibration(self.calibration), checksums], sort_keys=True)
        digest = hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]
        return f"{self.taxonomy.name} {self.taxonomy.release} {self.scorer}-{digest}"

    def save(self, path: Path) -> None:
        """Write the model to `path` atomically."""
        taxonomy_header, taxonomy_members = pack_taxonomy(self.taxonomy)
        header = {
            "card": self.card,
            "taxonomy": taxonomy_header,
            "calibration": _pack_calibration(self.calibration),
            "scorer": self.scorer,
            "settings": self.settings,
        }
        scorer_members = {_SCORER_PREFIX + name: content for name, content in self.members.items()}
        write_archive(
            path, kind="model", version=FORMAT, header=header, members=taxonomy_members | scorer_members
        )

    @classmethod
    def load(cls, path: Path) -> Model:
        """Read the model at `path`. Raise `MetierError` if it is missing, damaged or of a newer format."""
        header, members = read_archive(path, kind="model", version=FORMAT)
        scorer_members = {
            name.removeprefix(_SCORER_PREFIX): content
            for name, content in members.items()
            if name.startswith(_SCORER_PREFIX)
        }
        return cls(
            taxonomy=unpack_taxonomy(header["taxonomy"], members),
            calibration=_unpack_calibration(header["calibration"]),
            scorer=header["scorer"],
            settings=header["settings"],
            members=scorer_members,
            card=header["card"],
        )


@cache
def load_soc_model() -> Model:
    """Return the built-in SOC model, for the features that draw on it. It is read once in a process."""
    return Model.load(SOC_MODEL_PATH)


def _pack_calibration(calibration: Calibration) -> dict[str, Any]:
    return {
        "temperature": calibration.temperature,
        "ceilings": calibration.ceilings,
        "labelled_rows": calibration.labelled_rows,
    }


def _unpack_calibration(header: Mapping[str, Any]) -> Calibration:
    return Calibration(header["temperature"], tuple(header["ceilings"]), header["labelled_rows"])
