"""The payload formats, one a file."""

from cps_edge.records.formats.decoder import Decoder
from cps_edge.records.formats.influx import InfluxDecoder
from cps_edge.records.formats.json import JsonDecoder
from cps_edge.records.formats.sparkplug import SparkplugDecoder
from cps_edge.records.formats.tags import TagDecoder
from cps_edge.records.settings import Format

DECODERS: dict[Format, type[Decoder]] = {
    "json": JsonDecoder,
    "influx": InfluxDecoder,
    "tags": TagDecoder,
    "sparkplug": SparkplugDecoder,
}
