"""An edge node whose payloads come from pysparkplug, an independent implementation."""

import pytest


class EdgeNode:
    def __init__(self, types, name="gw1", session=7):
        self.library = pytest.importorskip("pysparkplug", reason="pip install --no-deps pysparkplug")
        self.types = {field: self.library.DataType[kind] for field, kind in types.items()}
        self.name, self.session, self.seq, self.time = name, session, -1, 1_750_000_000_000

    def birth(self):
        self.seq = -1
        rebirth = self.library.Metric(
            self.time, "Node Control/Rebirth", self.library.DataType.BOOLEAN, value=False
        )
        return self._message("NBIRTH", self.library.NBirth, [self._session(), rebirth])

    def death(self):
        return f"spBv1.0/plant/NDEATH/{self.name}", self.library.NDeath(None, self._session()).encode()

    def device_birth(self, values, device="pump3"):
        return self._message("DBIRTH", self.library.DBirth, self._metrics(values, named=True), device)

    def data(self, values, device="pump3", *, named=False, **flags):
        return self._message("DDATA", self.library.DData, self._metrics(values, named, **flags), device)

    def device_death(self, device="pump3"):
        self.seq = (self.seq + 1) % 256
        return f"spBv1.0/plant/DDEATH/{self.name}/{device}", self.library.DDeath(self.time, self.seq).encode()

    def _session(self):
        return self.library.Metric(self.time, "bdSeq", self.library.DataType.INT64, value=self.session)

    def _metrics(self, values, named, **flags):
        self.time += 1000
        return [
            self.library.Metric(
                self.time,
                field if named else None,
                self.types[field],
                value=value,
                alias=list(self.types).index(field) + 1,
                is_null=value is None,
                **flags,
            )
            for field, value in values.items()
        ]

    def _message(self, kind, payload_type, metrics, device=None):
        self.seq = (self.seq + 1) % 256
        topic = "/".join(filter(None, ["spBv1.0/plant", kind, self.name, device]))
        payload = payload_type(self.time, self.seq, tuple(metrics))
        return topic, payload.encode(include_dtypes=kind.endswith("BIRTH"))
