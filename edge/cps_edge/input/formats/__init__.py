"""The payload formats, one a file."""

from cps_edge.input.formats.decoder import Decoder
from cps_edge.input.formats.influx import InfluxDecoder
from cps_edge.input.formats.json import JsonDecoder
from cps_edge.input.formats.senml import SenmlDecoder
from cps_edge.input.formats.sparkplug import SPARKPLUG_TOPICS, SparkplugDecoder
from cps_edge.input.formats.tags import TagDecoder
from cps_edge.input.reading import Reading
from cps_edge.input.record import Message
from cps_edge.input.settings import InputSettings, Mapping, TextFormat

DECODERS: dict[TextFormat, type[Decoder]] = {
    "json": JsonDecoder,
    "influx": InfluxDecoder,
    "tags": TagDecoder,
    "senml": SenmlDecoder,
}


class SiteDecoder(SparkplugDecoder):
    """Reads Sparkplug's topics as Sparkplug, and any other in the format of its mapping or of the site."""

    def __init__(self, settings: InputSettings) -> None:
        super().__init__(settings)
        self._decoders = {name: make(settings) for name, make in DECODERS.items()}
        self._usual = self._decoders["json" if settings.format == "sparkplug" else settings.format]

    def decode(self, message: Message, mapping: Mapping) -> list[Reading]:
        if message.topic.startswith(SPARKPLUG_TOPICS):
            return super().decode(message, mapping)
        decoder = self._decoders[mapping.format] if mapping.format else self._usual
        decoder.fields = self.fields
        return decoder.decode(message, mapping)
