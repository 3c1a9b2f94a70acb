"""The first stage's codebooks at rest."""

import base64
from dataclasses import replace

import numpy as np

from colpali_rag.store.catalog.key_values import KeyValues
from colpali_rag.store.models import CodebookRecord, CodebookState
from colpali_rag.util.vectors import Vectors

# This keeps each record far below a server's request limit.
_PART_CHARS = 1 << 20


class StoredCodebooks:
    """The codebooks in the catalog, each in parts, with the record of which are in use."""

    def __init__(self, values: KeyValues) -> None:
        self._values = values

    def state(self) -> CodebookState:
        data = self._values.get("codebooks")
        if data is None:
            return CodebookState()
        return CodebookState.from_json(data)

    def note_fitness(
        self, measured_on: int, agreement: float, margin_factor: float, quantization_error: float, vectors_a_page: float
    ) -> None:
        state = replace(
            self.state(),
            measured_on=measured_on,
            agreement=agreement,
            margin_factor=margin_factor,
            quantization_error=quantization_error,
            vectors_a_page=vectors_a_page,
        )
        self._values.put("codebooks", state.to_json())
        self._values.drop(["written"])

    def count_written(self, more: int) -> int:
        """Pages written since agreement was last measured. Racing writers may lose a few from the count."""
        total: int = (self._values.get("written") or {"pages": 0})["pages"] + more
        if more:
            self._values.put("written", {"pages": total})
        return total

    def add(self, generation: int, table: Vectors, trained_on: int) -> None:
        """Store a codebook, and make it the newest live one."""
        text = base64.b64encode(table.astype("<f2").tobytes()).decode()
        parts = []
        for start in range(0, len(text), _PART_CHARS):
            parts.append(f"codebook/{generation}/{start}")
            self._values.put(parts[-1], {"data": text[start : start + _PART_CHARS]})
        live = [CodebookRecord(generation, len(table), parts), *self.state().live]
        self._values.put("codebooks", CodebookState(live, trained_on).to_json())

    def load(self, record: CodebookRecord) -> Vectors | None:
        """None if it has been retired since `record` was read."""
        text = ""
        for name in record.parts:
            part = self._values.get(name)
            if part is None:
                return None
            text += part["data"]
        return np.frombuffer(base64.b64decode(text), "<f2").reshape(record.size, -1).astype(np.float32)

    def are_whole(self) -> bool:
        return all(self.load(record) is not None for record in self.state().live)

    def retire_all_but(self, generation: int) -> None:
        """Does nothing if a newer one has been added meanwhile."""
        state = self.state()
        if len(state.live) > 1 and state.live[0].generation == generation:
            self._values.put("codebooks", replace(state, live=state.live[:1]).to_json())
            self._values.drop([part for record in state.live[1:] for part in record.parts])
