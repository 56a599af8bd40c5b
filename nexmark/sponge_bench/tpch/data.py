"""TPC-H's tables, as one Parquet file each."""

import subprocess
import sysconfig
from pathlib import Path

from sponge_bench.common.checkout import ROOT


def generated(scale: float) -> Path:
    """The folder of the tables. They are made once, and kept."""
    folder = ROOT / f".cache/tpch/scale-{scale:g}"
    if not folder.exists():
        draft = folder.with_name(f"{folder.name}.part")
        generator = Path(sysconfig.get_path("scripts"), "tpchgen-cli")
        settings = [f"--scale-factor={scale}", f"--output-dir={draft}", "--overwrite", "--quiet"]
        subprocess.run([generator, "parquet", *settings], check=True)
        draft.rename(folder)
    return folder
