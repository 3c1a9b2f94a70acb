"""Write the golden index and archive for the current format: `python -m tests.store.golden`.

Once a format is released, its files are never written again. A new format gets new ones beside them.
"""

import subprocess
import tempfile
from pathlib import Path

from colpali_rag import PageIndex
from colpali_rag.store.backend import FORMAT_VERSION
from tests.support import DATA
from tests.support.colours import ColourEncoder, pdf, vectors

COMPRESSIONS = ("none", "compact")
METADATA = {"year": 2025, "tags": ["Übersicht"], "day": "2025-03-01"}
BULK = range(100, 360)  # Enough pages for a codebook.

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in COMPRESSIONS:
            with PageIndex(folder, collection=name, model=ColourEncoder(), image_size=64, compression=name) as index:
                index.add(pdf(1, 2), name="a.pdf", metadata=METADATA)
                index.export(Path(folder, f"{name}.zip"))
                if name == "none":
                    index.add_vectors("bulk", [vectors(key, 3) for key in BULK])
        with (DATA / f"golden-{FORMAT_VERSION}.tar.xz").open("xb") as file:  # Python's tar cannot write sparse files.
            subprocess.run(["tar", "-cJS", "--owner=0", "--group=0", "-C", folder, "."], stdout=file, check=True)
